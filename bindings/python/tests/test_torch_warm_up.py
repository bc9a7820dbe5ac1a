"""The warm-up of a PyTorch step, on CPU tensors: what it finds, undoes and warns of."""

import importlib
import itertools
import queue
import threading
from types import SimpleNamespace

import pytest

import kerngraph as kg


@pytest.fixture
def warm_up(torch):
    module = importlib.import_module("kerngraph._torch.warm_up")

    def run(step, notes=None):
        subject = module.Subject(step, {"step": step}, torch.device("cpu"), notes=notes)
        return module.WarmUp(subject).run()

    return run


def warnings_of(findings):
    return " ".join(hazard.message for hazard in findings.hazards)


def training(torch, kind, zeroes=True, **options):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    optimizer = getattr(torch.optim, kind)(model.parameters(), 0.1, **options)

    def step():
        if zeroes:
            optimizer.zero_grad()
        model(torch.randn(16, 4)).square().mean().backward()
        optimizer.step()

    return model, step


@pytest.mark.parametrize(
    "kind, options",
    [
        ("AdamW", {"fused": True}),
        ("AdamW", {"fused": True, "zeroes": False}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"momentum": 0.9, "fused": True}),
        ("RMSprop", {"foreach": True}),
    ],
)
def test_state_made_at_the_first_call_starts_as_if_there_had_been_none(
    torch, warm_up, kind, options
):
    results = []
    for is_warmed in (False, True):
        model, step = training(torch, kind, **options)
        if is_warmed:
            assert warnings_of(warm_up(step)) == ""
        for _ in range(3):
            step()
        results.append(model.state_dict())
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_first_call_that_no_initial_state_can_stand_for_is_warned_of(torch, warm_up):
    _, step = training(torch, "SGD", momentum=0.9, dampening=0.5)
    assert "other work at its first call" in warnings_of(warm_up(step))
    x, state = torch.ones(2), SimpleNamespace(start=None, table=None)

    def step():
        if state.start is None:
            state.start, state.table = x.clone(), torch.zeros(2).index_fill_(0, torch.tensor(1), 7)
        x.add_(state.start + state.table)

    assert "`state.start` may be wrong" in warnings_of(warm_up(step))
    assert state.table.tolist() == [0, 7] and x.tolist() == [1, 1]


def test_writes_are_found_and_undone_in_inference_mode(torch, warm_up):
    with torch.inference_mode():
        x, table, norm = torch.zeros(8), torch.ones(8), torch.nn.BatchNorm1d(2)

        def step():
            x[2:4].add_(table[:2])
            norm(table.view(4, 2))

        touched = warm_up(step).trace.touched
    assert touched[id(x.untyped_storage())].written == {(x.data_ptr() + 8, 8)}
    assert touched[id(norm.running_mean.untyped_storage())].written
    assert not touched[id(table.untyped_storage())].written
    assert not x.any() and not norm.running_mean.any()


@pytest.mark.parametrize("budget", [0, 1 << 20])
def test_a_write_that_is_no_operator_is_undone_or_refused(torch, warm_up, monkeypatch, budget):
    monkeypatch.setattr("kerngraph._torch.undo._SPECULATIVE_BYTES", budget)
    x, y = torch.zeros(101), torch.zeros(4, 100)

    def step():
        y[:, 0].add_(1)
        y[0].add_(1)
        x.numpy()[100] += 1

    if budget:
        assert x.untyped_storage() in warm_up(step).changed and not x.any()
    else:
        with pytest.raises(Exception, match="changes `x` in a kernel that is no PyTorch operator"):
            warm_up(step)
    assert not y.any()


def test_what_another_thread_writes_meanwhile_is_left_alone(torch, warm_up):
    state, asked = SimpleNamespace(x=torch.zeros(1), prefetched=torch.zeros(1)), queue.Queue()

    def loader():
        while asked.get():
            state.prefetched.add_(1)
            asked.task_done()

    def step():
        state.x.add_(1)
        asked.put(True), asked.join()

    threading.Thread(target=loader).start()
    try:
        warm_up(step)
    finally:
        asked.put(False)
    assert (state.x.item(), state.prefetched.item()) == (0, 3)


def test_host_state_is_named(torch, warm_up):
    x, state, numbers = torch.zeros(1), SimpleNamespace(h=torch.zeros(1), n=0), itertools.count()
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1000)
    optimizer.step()

    def rebinds():
        state.h = state.h + 1

    def counts():
        state.n += 1
        x.add_(state.n)

    def keeps_a_result():
        state.h = x + 1

    assert "`state.h` at each call" in warnings_of(warm_up(rebinds))
    (hazard,) = warm_up(counts).hazards
    assert "`state.n` (from 2 to 3)" in hazard.message
    assert hazard.line == (__file__, counts.__code__.co_firstlineno + 2)
    assert "`add_` gets other arguments" in warnings_of(warm_up(lambda: x.add_(next(numbers))))
    assert "scheduler.last_epoch" in warnings_of(warm_up(lambda: scheduler.step()))
    assert "dropped" in warnings_of(warm_up(lambda: x + 1))
    assert warnings_of(warm_up(keeps_a_result)) == warnings_of(warm_up(lambda: x.add_(1))) == ""


def test_a_gradient_through_a_write_in_place_is_certainly_wrong(torch, warm_up):
    w, total = torch.ones(2, requires_grad=True), torch.zeros(())
    assert not warm_up(lambda: total.add_(w.sum().detach())).hazards
    (hazard,) = warm_up(lambda: total.add_(w.sum())).hazards
    assert hazard.is_certain and "`total` in place" in hazard.message


def test_the_length_in_a_sliding_window_cache_is_named(torch, hf, warm_up):
    config = hf.MistralConfig(
        vocab_size=16,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        sliding_window=8,
    )
    model, token = hf.MistralForCausalLM(config), torch.zeros(1, 1, dtype=torch.int64)
    cache = hf.StaticCache(config, 32)

    @torch.no_grad()
    def step():
        token.copy_(model(token, past_key_values=cache).logits.argmax(-1))

    assert "`cache.layers[0].cumulative_length_int`" in warnings_of(warm_up(step))


def test_generators_are_found_and_put_back(torch, warm_up):
    own, x = torch.Generator().manual_seed(1), torch.zeros(4)
    before = own.get_state(), torch.get_rng_state()
    findings = warm_up(lambda: x.normal_(generator=own).add_(torch.rand(4)))
    assert [it.initial_seed() for it in findings.trace.generators.values()] == [1]
    assert all(map(torch.equal, before, (own.get_state(), torch.get_rng_state())))


def test_a_branch_that_is_not_taken_is_warmed_up_with_safe_indices(torch, kt, warm_up):
    table, index, out = torch.ones(4), torch.tensor([9]), torch.zeros(1)

    def step():
        out.copy_(kt.cond(index < 4, lambda: table[index], lambda: out + 1))

    findings = warm_up(step, notes={})
    assert id(table.untyped_storage()) in findings.trace.touched and not findings.hazards


def test_python_state_that_a_branch_changes_is_certainly_wrong(torch, kt, warm_up):
    w, count = torch.ones(2, requires_grad=True), torch.zeros(())
    optimizer = torch.optim.AdamW([w], fused=True)

    def step(set_to_none):
        def update():
            optimizer.step()
            optimizer.zero_grad(set_to_none)

        w.square().sum().backward()
        kt.cond(count.add_(1) % 4 == 0, update, lambda: None)

    (hazard,) = warm_up(lambda: step(True), notes={}).hazards
    assert hazard.is_certain and ".grad` in a branch" in hazard.message
    assert not warm_up(lambda: step(False), notes={}).hazards


def test_tensor_code_directly_in_a_block_is_warned_of(device, torch, place):
    x, g = torch.zeros(4, device=place), kg.Graph(device)
    with g.repeat(5):
        table = torch.arange(4.0, device=place) * 2
        g.copy(x[:2], table[2:])
        with pytest.warns(kg.GraphWarning, match="`repeat` has tensor code") as caught:
            x += 1
    assert [warning.filename for warning in caught] == [__file__]
    x += 1


def test_an_old_pytorch_is_refused_by_name(torch, monkeypatch):
    frameworks = importlib.import_module("kerngraph._frameworks")
    frameworks.require_torch()
    monkeypatch.setattr(torch, "__version__", "2.7.1+cu126")
    with pytest.raises(kg.UnavailableError, match="2.7.1.*too old.*2.8 to 2.16"):
        frameworks.require_torch()


@pytest.mark.parametrize("makes_state", [False, True])
def test_a_collective_runs_four_times_whatever_this_rank_finds(
    torch, warm_up, makes_state, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist, x, calls = torch.distributed, torch.ones(2), itertools.count()
    _, train = training(torch, "SGD", momentum=0.9, dampening=0.5)

    def step():
        next(calls)
        if makes_state:
            train()
        dist.all_reduce(x.add_(1))

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        findings = warm_up(step)
    finally:
        dist.destroy_process_group()
    assert findings.trace.collective and next(calls) == 4 and x.tolist() == [1, 1]
