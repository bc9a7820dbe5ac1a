"""Programs of three frameworks for `kerngraph profile`. Usage: models.py CASE."""

import os
import sys


def llama() -> None:
    """Decodes with a captured step, and fetches each token."""
    import torch
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=2048,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=4,
        num_attention_heads=8,
    )
    model = transformers.LlamaForCausalLM(config).cuda().eval()
    cache = transformers.StaticCache(config, max_cache_len=256)
    token = torch.ones(1, 1, dtype=torch.long, device="cuda")

    @torch.no_grad()
    def step() -> None:
        with torch.cuda.nvtx.range("decode"):
            logits = model(token, past_key_values=cache).logits
        token.copy_(logits.argmax(-1))

    for _ in range(3):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    for _ in range(200):
        graph.replay()
        token.item()


def arrays() -> None:
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.ones(1 << 20)
        cupy.sin(x, out=x)
        stream.begin_capture()
        cupy.sin(x, out=x)
        graph = stream.end_capture()
        for _ in range(50):
            graph.launch()
        stream.synchronize()


def jitted() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    @jax.jit
    def layers(x: jax.Array) -> jax.Array:
        for _ in range(8):
            x = jax.numpy.tanh(x - x.mean(0)).T
        return x

    x = jax.numpy.eye(512)
    for _ in range(50):
        x = layers(x)
    x.block_until_ready()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
