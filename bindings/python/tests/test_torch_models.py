"""The examples' training, decoding and sampling, each against eager PyTorch from the same seed."""

import importlib

import pytest

import kerngraph as kg

SIZES = dict(vocab_size=64, hidden_size=32, num_hidden_layers=2, num_attention_heads=4)
DECODER = dict(SIZES, intermediate_size=64, num_key_value_heads=2)
CONFIGS = {
    "llama": DECODER,
    "qwen2": DECODER,
    "gpt2": SIZES,
    "mistral": dict(DECODER, sliding_window=6),
}


def test_training_stops_early_with_eager_pytorch_s_weights(torch, place):
    train = importlib.import_module("train")
    torch.manual_seed(0)
    eager, steps = train.Trainer(place), 1
    while eager.step() > train.GOOD_ENOUGH:
        steps += 1
    after = torch.rand(4, device=place)

    torch.manual_seed(0)
    ours = train.Trainer(place)
    assert 10 < train.train(ours)[0] == steps < train.MOST_STEPS
    assert torch.equal(torch.rand(4, device=place), after)
    for part in (lambda it: it.model.state_dict(), lambda it: it.optimizer.state_dict()["state"]):
        torch.testing.assert_close(part(ours), part(eager), rtol=0, atol=0)


@pytest.mark.parametrize("family", CONFIGS)
def test_sampling_gives_the_tokens_of_generate(torch, hf, place, family):
    on_gpu = importlib.import_module("generate").on_gpu
    torch.manual_seed(0)
    tokens = dict(bos_token_id=1, eos_token_id=2, pad_token_id=0)
    config = hf.AutoConfig.for_model(family, initializer_range=0.2, **tokens, **CONFIGS[family])
    model = hf.AutoModelForCausalLM.from_config(config).to(place).eval()
    prompt = torch.tensor([[1, 5, 9, 4], [0, 1, 7, 3]], device=place)
    options = dict(do_sample=True, temperature=1.5, top_k=60, top_p=0.98, max_new_tokens=40)

    def generate(seed, **more):
        torch.manual_seed(seed)
        mask = (prompt != 0).long()
        return model.generate(prompt, attention_mask=mask, **options, **more).tolist()

    expected = [generate(seed) for seed in range(3)]
    assert [generate(seed, custom_generate=on_gpu) for seed in range(3)] == expected
    assert expected[0] != expected[1] and max(len(rows[0]) for rows in expected) > 20


def test_a_diffusion_sampler_draws_eager_pytorch_s_noise(torch, place):
    diffusion = importlib.import_module("diffusion")
    torch.manual_seed(0)
    sampler, noise = diffusion.Sampler(place), torch.randn(2, 3, 8, 8, device=place)
    x = noise = noise.contiguous(memory_format=torch.channels_last)
    sampler.generator.manual_seed(1)
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(diffusion.kt, "cond", lambda holds, yes, no: yes() if holds else no())
        for index in torch.arange(diffusion.STEPS, device=place):
            x = sampler.step(index, x)
    state = sampler.generator.get_state()
    sampler.generator.manual_seed(1)
    assert torch.equal(diffusion.sample(sampler, noise), x)
    assert torch.equal(sampler.generator.get_state(), state)


@pytest.mark.gpu
def test_gpu_alone_a_profile_names_a_llamas_kernels_and_hardly_slows_it(torch, hf):
    sizes = dict(vocab_size=2048, hidden_size=256, intermediate_size=688, num_attention_heads=8)
    config = hf.LlamaConfig(num_hidden_layers=4, **sizes)
    model = hf.LlamaForCausalLM(config).cuda().eval()
    tokens = torch.ones(1, 1, dtype=torch.long, device="cuda")

    @torch.no_grad()
    def step():
        with torch.cuda.nvtx.range("decode"):
            logits = model(tokens, use_cache=False).logits
        tokens.copy_(logits.argmax(-1))

    g = kg.Graph(kg.Device.cuda(), "llama")
    with g.repeat(20):
        g.capture(step)
    plain, profiled = g.compile(), g.compile(profile=True)
    times = [[it.benchmark().runs.least for it in (plain, profiled)] for _ in range(2)]
    slowdown, profile = min(it[1] for it in times) / min(it[0] for it in times), profiled.profile()
    print(profile, f"\nslowdown {slowdown:.3f}")

    path = "decode / LlamaForCausalLM / LlamaModel / LlamaDecoderLayer / LlamaMLP / Linear / "
    linear = [it for it in profile.steps if path in it.path]
    assert len(linear) >= 12 and all(it.file.endswith("modeling_llama.py") for it in linear)
    assert "LlamaMLP / Linear" in str(profile) and "native::" not in str(profile)
    assert slowdown < 1.15
    assert profile.critical_path > 0.85 * profile.runs.total / profile.runs.count
