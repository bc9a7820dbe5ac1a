"""Ten element-wise CuPy operations. It prints the baseline's and kerngraph's microseconds a run.

The baseline is the graph that CuPy captures. Each side is launched and waited for, and must give
eager CuPy's bits.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import cupy as cp

import kerngraph as kg

ELEMENTS, RUNS, SAMPLES, WARM_UP_SECONDS = 1 << 20, 100, 25, 1.5


def chain(x: cp.ndarray, y: cp.ndarray, out: cp.ndarray) -> None:
    a = x * 1.5 + y
    b = cp.sqrt(a * a + 1)
    cp.subtract(cp.maximum(b - y, x) * 0.5 / b, x, out=out)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--plan", action="store_true")
    parser.add_argument("--without", action="append", default=[])
    args = parser.parse_args()

    random = cp.random.default_rng(0)
    x, y = (random.random(ELEMENTS, dtype=cp.float32) for _ in range(2))
    out, expected = cp.empty_like(x), cp.empty_like(x)
    chain(x, y, expected)
    cp.cuda.Device().synchronize()

    # The graph's intermediate arrays come from a pool that nothing else uses.
    stream, pool = cp.cuda.Stream(non_blocking=True), cp.cuda.MemoryPool()
    with stream, cp.cuda.using_allocator(pool.malloc):
        chain(x, y, out)
        stream.begin_capture()
        chain(x, y, out)
        captured = stream.end_capture()
    stream.synchronize()

    def baseline() -> None:
        captured.launch(stream)
        stream.synchronize()

    g = kg.Graph(kg.Device.cuda(), "chain")
    g.capture(chain, kg.read(x), kg.read(y), kg.write(out))
    ours = g.compile(without=args.without)

    def timed(side: Callable[[], object], whose: str) -> float:
        out.fill(0)
        cp.cuda.Device().synchronize()
        started = time.perf_counter()
        for _ in range(RUNS):
            side()
        elapsed = time.perf_counter() - started
        if not cp.array_equal(out, expected):
            sys.exit(f"{whose} result is not that of eager CuPy")
        return elapsed * 1e6 / RUNS

    def pair() -> tuple[float, float]:
        return timed(baseline, "the baseline's"), timed(
            lambda: ours.run(stream=stream), "our"
        )

    pair()
    warm = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm:
        pair()
    pairs = [pair() for _ in range(SAMPLES)]
    if args.plan:
        print(ours.plan(), file=sys.stderr)
    print(*(statistics.median(side) for side in zip(*pairs, strict=True)))


if __name__ == "__main__":
    main()
