"""CuPy's arrays, and its code as a step."""

import gc
from types import SimpleNamespace

import pytest

import kerngraph as kg

pytestmark = pytest.mark.gpu


def test_jacobi_loops_on_the_device_as_it_does_from_python(cp):
    import jacobi

    old, new, change, sweeps = jacobi.plate(17), jacobi.plate(17), cp.ones(1), 0
    while change > 1e-4:
        jacobi.sweep(old, new, change)
        old, new, sweeps = new, old, sweeps + 1
    field = jacobi.plate(17)
    assert jacobi.solve(field, 1e-4) == sweeps > 100
    assert field.tolist() == old.tolist()


def test_the_step_s_memory_is_its_own(gpu, cp):
    x, g = cp.ones(1 << 20), kg.Graph(gpu)
    with g.repeat(3):
        g.capture(lambda x: cp.copyto(x, (x + 1) * 2), kg.update(x))
    run = g.compile()
    del g
    gc.collect()
    cp.get_default_memory_pool().free_all_blocks()
    others = [cp.full_like(x, 7) for _ in range(8)]
    run.run()
    assert (x.get() == 22).all() and all((other.get() == 7).all() for other in others)


def test_garbage_is_not_freed_during_a_capture(gpu, cp):
    x, g, blocks = cp.ones(4), kg.Graph(gpu), [cp.cuda.Memory(256) for _ in range(2)]

    def step(x):
        x += 1
        cycle = [blocks.pop(), *([] for _ in range(50_000))]
        cycle.append(cycle)

    g.capture(step, kg.update(x))
    thresholds = gc.get_threshold()
    gc.set_threshold(1000, 1, 1)
    try:
        with pytest.warns(kg.GraphWarning, match=r"len\(blocks\)"):
            g.compile().run()
    finally:
        gc.set_threshold(*thresholds)
    assert x.tolist() == [2] * 4 and gc.isenabled()


def drawing(gpu, rows, draw):
    def step(rows, trip):
        rows[trip] = draw()

    g = kg.Graph(gpu)
    with g.repeat(len(rows)):
        g.capture(step, kg.write(rows), kg.read(g.trip_index()))
    return g.compile()


def test_a_generator_advances_on_each_trip_and_run(gpu, cp):
    rows, ours, theirs = cp.zeros((5, 8)), cp.random.default_rng(1), cp.random.default_rng(1)
    run = drawing(gpu, rows, lambda: ours.random(8))
    drawn = []
    for _ in range(2):
        run.run()
        drawn += rows.tolist()
    stream = [theirs.random(8).tolist() for _ in range(40)]
    start = stream.index(drawn[0])
    assert drawn == stream[start : start + 10]


def test_random_numbers_that_would_repeat_are_refused(gpu, cp):
    rows, state = cp.zeros((2, 8)), cp.random.RandomState(1)
    for draw in [
        lambda: cp.random.rand(8),
        lambda: cp.random.laplace(size=8),
        lambda: state.laplace(size=8),
        lambda: cp.random.default_rng().random(8),
    ]:
        with pytest.raises(kg.CaptureError, match="random numbers"):
            drawing(gpu, rows, draw)


def test_the_cuda_array_interface_goes_both_ways(gpu, cp):
    x, mine, g = cp.zeros(4, "int32"), gpu.zeros((2, 2), "int32"), kg.Graph(gpu)
    foreign = SimpleNamespace(array=x, __cuda_array_interface__=x.__cuda_array_interface__)
    g.copy(foreign, mine)
    run, theirs = g.compile(), cp.asarray(mine)
    with cp.cuda.Stream(non_blocking=True):
        theirs[1] = 5
        run.run()
        theirs += 1
        assert mine.numpy().tolist() == [[1, 1], [6, 6]]
    assert x.tolist() == [0, 0, 5, 5]
    with pytest.raises(kg.InputError, match="not contiguous"):
        gpu.view(x[::2])


def test_a_raw_step_and_a_borrowed_kernel(gpu, cp):
    raw = cp.RawKernel('extern "C" __global__ void twice(int* x) { x[threadIdx.x] *= 2; }', "twice")
    x, g = gpu.zeros(4, "int32"), kg.Graph(gpu)
    g.capture(
        lambda stream, x: cp.cuda.runtime.memsetAsync(x.address, 1, x.nbytes, stream),
        kg.write(x),
        framework="raw",
    )
    g.launch(gpu.borrow_kernel("twice", raw.kernel.ptr, keep=raw), kg.update(x), block=4)
    g.compile().run()
    assert (x.numpy() == 0x02020202).all()


def test_an_fft_plan_outlives_its_place_in_the_cache(gpu, cp):
    x, g = cp.arange(4099, dtype="complex64"), kg.Graph(gpu)
    out, expected = cp.zeros_like(x), cp.fft.fft(x).get()
    g.capture(lambda x, out: cp.copyto(out, cp.fft.fft(x)), kg.read(x), kg.write(out))
    run = g.compile()
    cp.fft.config.get_plan_cache().clear()
    gc.collect()
    cp.get_default_memory_pool().free_all_blocks()
    others = [cp.full(1 << 14, 7) for _ in range(8)]
    run.run()
    assert (out.get() == expected).all() and all((other == 7).all() for other in others)


def test_host_state_and_a_dropped_result_are_warned_of(gpu, cp):
    x, state = cp.zeros(4), SimpleNamespace(count=0, h=cp.zeros(4))

    def counts(x):
        state.count += 1
        x += state.count

    def rebinds(x):
        state.h = state.h + 1
        x[...] = state.h

    for step, words in [
        (counts, "`state.count`"),
        (rebinds, "`state.h`"),
        (lambda x: x + 1, "dropped"),
    ]:
        g = kg.Graph(gpu)
        g.capture(step, kg.update(x))
        with pytest.warns(kg.GraphWarning, match=words):
            g.compile()


def test_gpu_alone_a_warm_up_saves_state_on_the_host_when_the_gpu_is_full(gpu, cp):
    x, g = cp.zeros(1 << 29, "uint8"), kg.Graph(gpu)
    x[:8] += 1
    g.capture(lambda x: cp.add(x[:8], 1, out=x[:8]), kg.update(x))
    filler = cp.cuda.Memory(cp.cuda.runtime.memGetInfo()[0] - x.nbytes // 2)
    g.compile().run()
    del filler
    assert x[:9].tolist() == [2] * 8 + [0]
