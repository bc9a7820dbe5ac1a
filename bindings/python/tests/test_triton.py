"""The kernels of Triton and of `torch.compile` get guards and fusion, and keep their bits."""

import pytest

import kerngraph as kg

pytestmark = pytest.mark.gpu

TRIPS, N = 50, 1000


def start(torch, n=N):
    left = torch.full((1,), TRIPS, dtype=torch.int32, device="cuda")
    return torch.linspace(0.1, 3, n, device="cuda"), left


def after_trips(torch, step, n=N):
    x, left = start(torch, n)
    for _ in range(TRIPS):
        step(x, left)
    assert left.item() == 0
    return x


def check_captured(gpu, torch, run_with_ptx, step, n=N):
    expected, (x, left), g = after_trips(torch, step, n), start(torch, n), kg.Graph(gpu)
    with g.while_(gpu.view(left) > 0):
        g.capture(lambda: step(x, left))
    check_plan = run_with_ptx(g, is_captured=True)
    torch.testing.assert_close(x, expected, rtol=0, atol=0)
    check_plan()


@pytest.mark.parametrize("contracts", [True, False])
def test_captured_triton_kernels(gpu, torch, triton_kernels, run_with_ptx, contracts):
    def step(x, left):
        triton_kernels.relax[(4,)](x, 0.99, N, 1, enable_fp_fusion=contracts)
        triton_kernels.count_down[(1,)](left, num_warps=1)

    check_captured(gpu, torch, run_with_ptx, step)


def test_two_triton_kernels_of_one_name(gpu, torch, triton_kernels, run_with_ptx):
    def step(x, left):
        triton_kernels.change[(1,)](x, True)
        triton_kernels.change[(1,)](x, False)
        triton_kernels.count_down[(1,)](left, num_warps=1)

    check_captured(gpu, torch, run_with_ptx, step, 128)


def test_a_triton_kernel_with_assembler_options_has_no_ptx(torch, triton_kernels):
    from kerngraph._compilers import find_ptx

    left = start(torch)[1]
    plain = triton_kernels.count_down[(1,)](left, num_warps=1)
    other = triton_kernels.count_down[(1,)](left, num_warps=1, ptx_options="--fmad=false")
    assert find_ptx(plain.function, plain.name) == plain.asm["ptx"]
    assert find_ptx(other.function, other.name) is None


@pytest.mark.parametrize("form", ["function", "compiled", "parameters"])
def test_launched_triton_kernels(gpu, torch, triton_kernels, run_with_ptx, form):
    def step(x, left):
        triton_kernels.relax[(4,)](x, 0.99, N, 1)
        triton_kernels.count_down[(1,)](left, num_warps=1)

    expected, (x, left), g = after_trips(torch, step), start(torch), kg.Graph(gpu)
    relax, scale, n = triton_kernels.relax, 0.99, N
    if form == "compiled":
        relax = relax[(4,)](x.clone(), scale, n, 1)
    elif form == "parameters":
        scale, n = g.param("scale", "float32", scale), g.param("n", "int32", N, bounds=(0, N))
    with g.while_(gpu.view(left) > 0):
        g.launch(relax, kg.update(x), scale, n, 1, grid=4)
        g.launch(triton_kernels.count_down, kg.update(left), block=32)
    check_plan = run_with_ptx(g)
    torch.testing.assert_close(x, expected, rtol=0, atol=0)
    check_plan()


def test_a_compiled_triton_kernel_refuses_other_specialisations(gpu, torch, triton_kernels):
    x, g = start(torch)[0], kg.Graph(gpu)
    compiled = triton_kernels.relax[(1,)](x, 0.99, 256, 1)
    for array, n, step, words in [
        (x, 256, 2, "`step` .* is a constant"),
        (x, 255, 1, "`n` .* multiple of 16"),
        (x[1:], 256, 1, "`x` .* multiple of 16"),
        (x.double(), 256, 1, r"`x` .* type \*fp32"),
    ]:
        with pytest.raises(kg.InputError, match=words):
            g.launch(compiled, kg.update(array), 0.99, n, step)


@pytest.mark.parametrize("is_static", [True, False])
def test_inductor_kernels_of_one_name(gpu, torch, run_with_ptx, is_static):
    from torch._inductor.utils import fresh_cache

    torch.compiler.reset()
    options = {"use_static_cuda_launcher": is_static}
    # Both kernels are named after `add` and `mul`.
    first = torch.compile(lambda x: x.mul_(0.99).add_(0.25), options=options)
    second = torch.compile(lambda x: x.mul_(1.02).add_(-0.125), options=options)
    count_down = torch.compile(lambda left: left.sub_(1), options=options)

    def step(x, left):
        second(first(x))
        count_down(left)

    # PyTorch fails if it finds the same kernel in its cache with the other launcher.
    with fresh_cache():
        check_captured(gpu, torch, run_with_ptx, step)


def test_while_loop_adds_no_kernel_without_ptx(gpu, torch, kt, triton_kernels, monkeypatch, caplog):
    from kerngraph.torch._program import Program

    def body(state):
        x, left, more = (torch.empty_like(it) for it in state)
        triton_kernels.advance[(1,)](state[0], x, state[1], left, more, 128, num_warps=1)
        return x, left, more

    plans, run = [], Program.run
    monkeypatch.setattr(
        Program, "run", lambda it, *args: plans.append(it.executable.plan()) or run(it, *args)
    )
    caplog.set_level("DEBUG", "kerngraph")
    first = expected = (*start(torch, 128), torch.ones(1, dtype=torch.bool, device="cuda"))
    for _ in range(TRIPS):
        expected = body(expected)
    result = kt.while_loop(lambda state: state[2], body, first)
    print(*plans)
    torch.testing.assert_close(result, expected, rtol=0, atol=0)
    (plan,) = plans
    if gpu.driver_version >= (12, 4):
        assert "not unrolled" not in plan
    else:
        assert "has no PTX, since finding that needs CUDA 12.4" in plan
