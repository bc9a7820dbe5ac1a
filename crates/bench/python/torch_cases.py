"""The PyTorch cases. It prints the baseline's and kerngraph's microseconds for a trip.

Each case is a step that sets a flag. The baseline replays the step's CUDA graph and reads the flag
with `.item()`. Both sides start from the same state and seed, and must give eager PyTorch's bits.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

import kerngraph as kg

MOST_TRIPS, SAMPLES, FEWEST_TRIPS = 10_000, 25, 20
WARM_UP_RUNS, WARM_UP_SECONDS = 60, 1.5


@dataclass
class Case:
    step: Callable[[], None]
    more: Tensor
    # All that the step changes.
    state: list[Tensor]


def flag() -> Tensor:
    return torch.zeros((), dtype=torch.bool, device="cuda")


def fixed_point() -> Case:
    """One damped step toward the fixed point of a layer."""
    order, tolerance, damping = 256, 1e-5, 0.05
    weights = torch.randn(order, order, device="cuda") * (0.4 / order**0.5)
    bias, x, more = (
        torch.randn(order, device="cuda"),
        torch.zeros(order, device="cuda"),
        flag(),
    )

    def step() -> None:
        new = (1 - damping) * x + damping * torch.tanh(weights @ x + bias)
        more.copy_((new - x).abs().max() > tolerance)
        x.copy_(new)

    return Case(step, more, [x])


def train() -> Case:
    """A step of a small network with dropout and AdamW, until the loss is low."""
    inputs, more = torch.randn(64, 32, device="cuda"), flag()
    targets = inputs[:, :4].tanh()
    model = nn.Sequential(
        nn.Linear(32, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 4)
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True, capturable=True)

    def step() -> None:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        more.copy_(loss.detach() > 0.015)

    # The baseline needs the optimizer's state to exist.
    step()
    moments = [value for state in optimizer.state.values() for value in state.values()]
    return Case(step, more, [it.detach() for it in model.parameters()] + moments)


def sample() -> Case:
    """A sampled token of a Llama with four layers and random weights, until an end token."""
    import transformers as hf

    vocabulary, longest, end = 256, 512, 2
    config = hf.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    model, cache = (
        hf.LlamaForCausalLM(config).cuda().eval(),
        hf.StaticCache(config, longest),
    )
    tokens = torch.zeros(1, longest, dtype=torch.int64, device="cuda")
    token, position, more = (
        torch.ones_like(tokens[:, :1]),
        torch.zeros_like(tokens[0, :1]),
        flag(),
    )

    @torch.no_grad()
    def step() -> None:
        logits = model(token, position_ids=position[None], past_key_values=cache).logits
        token.copy_(torch.multinomial(logits[:, -1].softmax(-1), 1))
        tokens.index_copy_(1, position, token)
        more.copy_(((token[0] != end) & (position.add_(1) < longest))[0])

    # The first call makes the cache's tensors.
    step()
    cached = [
        it
        for layer in cache.layers
        for it in vars(layer).values()
        if torch.is_tensor(it)
    ]
    return Case(step, more, [tokens, token, position, *cached])


@triton.jit
def relax(
    x: tl.tensor, bias: tl.tensor, changes: tl.tensor, BLOCK: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    old = tl.load(x + at)
    new = 0.98 * old + 0.02 * (tl.load(bias + at) + 0.5 * old / (1 + tl.abs(old)))
    tl.store(x + at, new)
    tl.store(changes + tl.program_id(0), tl.max(tl.abs(new - old)))


@triton.jit
def decide(changes: tl.tensor, more: tl.tensor, BLOCKS: tl.constexpr) -> None:
    tl.store(more, tl.max(tl.load(changes + tl.arange(0, BLOCKS))) > 1e-5)


def triton_loop() -> Case:
    """A damped fixed-point step in one Triton kernel, and its test in another."""
    blocks, block = 16, 1024
    bias = torch.randn(blocks * block, device="cuda")
    x, changes, more = torch.zeros_like(bias), torch.zeros_like(bias[:blocks]), flag()

    def step() -> None:
        relax[(blocks,)](x, bias, changes, block)
        decide[(1,)](changes, more, blocks)

    return Case(step, more, [x])


def inductor_loop() -> Case:
    """Two sweeps of Sinkhorn's scaling, damped, in the kernels that `torch.compile` generates."""
    order, tolerance, damping = 128, 1e-5, 0.02
    weights = (torch.rand(order, order, device="cuda") + 0.5) / order
    v, more = torch.rand(order, device="cuda") + 0.5, flag()

    @torch.compile(fullgraph=True)
    def sweeps(weights: Tensor, v: Tensor, more: Tensor) -> None:
        new = v
        for _ in range(2):
            u = 1 / (weights * new).sum(1)
            new = 1 / (weights * u[:, None]).sum(0)
        new = (1 - damping) * v + damping * new
        more.copy_((new - v).abs().max() > tolerance)
        v.copy_(new)

    return Case(lambda: sweeps(weights, v, more), more, [v])


CASES = {
    "loop": fixed_point,
    "train": train,
    "sample": sample,
    "triton": triton_loop,
    "inductor": inductor_loop,
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--plan", action="store_true")
    parser.add_argument("--without", action="append", default=[])
    args = parser.parse_args()

    torch.manual_seed(0)
    case = CASES[args.case]()
    start = [it.clone() for it in case.state]

    def reset() -> None:
        torch.manual_seed(1)
        for tensor, value in zip(case.state, start, strict=True):
            tensor.copy_(value)
        torch.cuda.synchronize()

    def until_done(step: Callable[[], None]) -> int:
        for trips in range(1, MOST_TRIPS + 1):
            step()
            if not case.more.item():
                return trips
        sys.exit(f"the loop has not ended after {MOST_TRIPS} trips")

    reset()
    trips, expected = until_done(case.step), [it.clone() for it in case.state]
    if trips < FEWEST_TRIPS:
        sys.exit(f"the loop has ended after {trips} trips, which are too few to time")

    reset()
    replayed = torch.cuda.CUDAGraph()
    with torch.cuda.graph(replayed):
        case.step()

    g = kg.Graph(kg.Device.cuda(), args.case)
    with g.while_(case.more, test_first=False, max_trips=MOST_TRIPS):
        g.capture(case.step)
    ours = g.compile(without=args.without)

    def timed(side: Callable[[], object], whose: str) -> float:
        reset()
        started = time.perf_counter()
        side()
        elapsed = time.perf_counter() - started
        if case.more.item() or not all(map(torch.equal, case.state, expected)):
            sys.exit(f"{whose} result is not that of eager PyTorch")
        return elapsed * 1e6 / trips

    # Fusion and the tuner's trial take some runs and some time to settle.
    runs, warm = 0, time.perf_counter() + WARM_UP_SECONDS
    while runs < WARM_UP_RUNS or time.perf_counter() < warm:
        timed(ours.run, "our")
        runs += 1

    pairs = [
        (
            timed(lambda: until_done(replayed.replay), "the baseline's"),
            timed(ours.run, "our"),
        )
        for _ in range(SAMPLES + 1)
    ]
    if args.plan:
        print(f"{trips} trips\n{ours.plan()}", file=sys.stderr)
    print(*(statistics.median(side) for side in zip(*pairs[1:], strict=True)))


if __name__ == "__main__":
    main()
