"""Correct uses of graphs in PyTorch, in which the doctor must find nothing. Usage: correct.py CASE."""

import sys

import torch


def network() -> torch.nn.Module:
    layers = [
        torch.nn.Linear(128, 256),
        torch.nn.GELU(),
        torch.nn.Dropout(),
        torch.nn.Linear(256, 128),
    ]
    return torch.nn.Sequential(*layers).cuda()


def train(model: torch.nn.Module) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(8):
        torch.compiler.cudagraph_mark_step_begin()
        model(torch.randn(32, 128, device="cuda")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def reduce_overhead() -> None:
    train(torch.compile(network(), mode="reduce-overhead"))


def graphed_callables() -> None:
    samples = tuple(
        (torch.randn(32, 128, device="cuda", requires_grad=grad),)
        for grad in (False, True)
    )
    train(
        torch.nn.Sequential(
            *torch.cuda.make_graphed_callables((network(), network()), samples)
        )
    )


def mixed_precision() -> None:
    model, x = network(), torch.randn(32, 128, device="cuda")
    optimizer, scaler = (
        torch.optim.SGD(model.parameters(), lr=0.01),
        torch.amp.GradScaler(),
    )

    def backward() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", cache_enabled=False):
            loss = model(x).square().mean()
        scaler.scale(loss).backward()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            backward()
            scaler.step(optimizer)
            scaler.update()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        backward()
    for _ in range(8):
        x.copy_(torch.randn(32, 128, device="cuda"))
        graph.replay()
        scaler.step(optimizer)
        scaler.update()


def static_cache() -> None:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    model = transformers.LlamaForCausalLM(config).cuda().eval()
    for _ in range(2):
        prompt = torch.randint(3, 256, (1, 8), device="cuda")
        model.generate(
            prompt, min_new_tokens=8, max_new_tokens=8, cache_implementation="static"
        )


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    torch.cuda.synchronize()
