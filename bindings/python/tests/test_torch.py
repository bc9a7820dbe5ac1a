"""PyTorch's tensors, and its code as a step."""

import gc
import random
from contextlib import nullcontext

import numpy as np
import pytest

import kerngraph as kg

gpu_only = pytest.mark.gpu
# About 20 ms of a GPU's clock.
SLOW = 40_000_000


def looped(device, trips, function, *args, **options):
    g = kg.Graph(device)
    with g.repeat(trips):
        g.capture(function, *args, **options)
    return g.compile()


def test_a_step_loops_until_a_tensor_says_stop(device, torch, place):
    x = torch.ones(2, 3, dtype=torch.bfloat16, device=place)
    more, g = torch.tensor(True, device=place), kg.Graph(device)

    def step(x, limit, more):
        assert x.shape == (2, 3) and x.dtype == torch.bfloat16 and not torch.is_grad_enabled()
        x *= 2
        more.copy_(x.sum() < limit)

    limit = g.param("limit", int, 100)
    with g.while_(more), torch.no_grad():
        g.capture(step, kg.update(x), limit, kg.write(more))
    run = g.compile()
    assert (x == 1).all(), "the warm-up is undone"
    run.run()
    assert (x == 32).all()
    run.set(limit, 1000)
    more.fill_(True)
    run.run()
    assert (x == 256).all()


def test_tensors_are_shared_or_refused(device, torch, place):
    weight = torch.nn.Parameter(torch.zeros(3, 4, device=place))
    assert device.view(weight[1]).address == weight[1].data_ptr()
    complex_ = torch.zeros(2, dtype=torch.complex64, device=place)
    for tensor, reason in [
        (weight.T, "not contiguous"),
        (weight[:1].expand(2, 4), "not contiguous"),
        (complex_.conj(), "conjugate"),
        (weight.detach().to_sparse(), "sparse"),
        (torch.zeros(2, device="meta"), "meta"),
    ]:
        with pytest.raises(kg.InputError, match=reason):
            device.view(tensor)


@gpu_only
def test_views_of_one_storage_are_ordered(gpu, torch, cp):
    x, out = torch.zeros(4, device="cuda"), gpu.zeros(2, "float32")
    mine = torch.as_tensor(out, device="cuda")

    def slowly(part):
        torch.cuda._sleep(SLOW // 10)
        part.fill_(1)

    g = kg.Graph(gpu)
    g.capture(slowly, kg.write(x[:3]))
    g.copy(mine[1:], cp.asarray(x)[2:3])
    g.copy(x[3:], out[1:])
    g.compile().run()
    assert x.tolist() == [1, 1, 1, 1] and mine.tolist() == [0, 1]


@gpu_only
def test_runs_are_in_order_with_the_current_streams(gpu, torch, cp):
    x, y, g = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda"), kg.Graph(gpu)

    def step(x, y, factor):
        torch.cuda._sleep(SLOW // 4)
        y.copy_(x.mul_(factor))

    factor = g.param("factor", float, 2)
    g.capture(step, kg.update(x), kg.write(y), factor)
    theirs = cp.asarray(y)
    (theirs + 0).get()
    with torch.cuda.stream(torch.cuda.Stream()), cp.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(SLOW)
        x += 1
        run = g.compile()
        # The last value has the step warmed up again, which saves and restores `x`.
        for value, expected in [(2, 4), (2, 10), (3, 33)]:
            run.set(factor, value)
            torch.cuda._sleep(SLOW // 8)
            x += 1
            run.launch()
            assert ((theirs + 0).item(), (y + 0).item()) == (expected, expected)


@gpu_only
def test_the_step_s_memory_is_held_as_long_as_the_executable(gpu, torch):
    x, weights = torch.ones(2048, 2048, device="cuda"), [torch.eye(2048, device="cuda")]
    run = looped(gpu, 3, lambda x: x.copy_((x + 1) @ weights[0]), kg.update(x))
    weights.clear()
    torch._C._cuda_clearCublasWorkspaces()
    gc.collect()
    torch.cuda.empty_cache()
    others = [torch.full_like(x, 7) for _ in range(8)]
    with pytest.warns(kg.GraphWarning, match=r"`weights\[0\]`"):
        run.run()
    assert (x == 4).all() and all((other == 7).all() for other in others)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    del run
    torch.cuda.empty_cache()
    assert before - torch.cuda.memory_reserved() >= 3 * x.nbytes


@gpu_only
def test_rebinding_and_rotation_capture_again_and_do_not_grow(gpu, torch):
    g = kg.Graph(gpu)
    a, b = g.slot("a", 1 << 20, torch.float32), g.temp("b", 1 << 20, torch.float32)
    with g.repeat(5, rotate=[a, b]):
        g.capture(lambda a, b: b.copy_(a * 2 + 1), kg.read(a), kg.write(b), framework="torch")
    run, tensors = g.compile(), [torch.full((1 << 20,), float(n), device="cuda") for n in range(6)]
    reserved = []
    for tensor in tensors:
        run.bind(a, tensor)
        run.run()
        reserved.append(torch.cuda.memory_reserved())
    assert [tensor.unique().item() for tensor in tensors] == [32 * n + 31 for n in range(6)]
    assert reserved[0] == reserved[-1]


@gpu_only
@pytest.mark.parametrize("threaded", [False, True])
def test_a_training_step_with_a_backward_pass(gpu, torch, threaded):
    torch.manual_seed(0)
    inputs, start = torch.randn(32, 16, device="cuda"), torch.randn(16, 16, device="cuda")

    def step(weights):
        leaf = weights.detach().requires_grad_()
        loss = torch.tanh(inputs @ leaf).square().mean()
        with torch.autograd.set_multithreading_enabled(True) if threaded else nullcontext():
            (gradient,) = torch.autograd.grad(loss, leaf)
        weights -= gradient

    ours, eager = start.clone(), start.clone()
    run = looped(gpu, 20, step, kg.update(ours))
    torch.cuda.empty_cache()
    run.run()
    for _ in range(20):
        step(eager)
    assert torch.equal(ours, eager) and not torch.equal(ours, start)


def test_a_step_keeps_the_modes_that_it_was_added_in(device, torch, place):
    layer, x = torch.nn.Linear(8, 8, device=place), torch.ones(2, 8, device=place)
    g = kg.Graph(device)
    with torch.inference_mode(), torch.autocast(place, torch.bfloat16):
        expected = layer(layer(x)).float()
        with g.repeat(2):
            g.capture(lambda x: x.copy_(layer(x)), kg.update(x))
    run = g.compile()
    torch.cuda.empty_cache()
    run.run()
    assert torch.equal(x, expected)


@gpu_only
def test_lanes_have_workspaces_of_their_own(gpu, torch):
    torch.manual_seed(0)
    inputs = [torch.randn(16, 1 << 16, device="cuda") for _ in range(3)]
    outputs, g = torch.zeros(3, 16, 16, device="cuda"), kg.Graph(gpu)
    for a, out in zip(inputs, outputs, strict=True):
        g.capture(lambda a, out: out.copy_(a @ a.T), kg.read(a), kg.write(out), lane=kg.Token())
    run = g.compile()
    for _ in range(20):
        run.run()
        assert torch.equal(outputs, torch.stack([a @ a.T for a in inputs]))


@gpu_only
def test_the_host_s_random_numbers_are_refused_and_never_repeated(gpu, torch):
    x, numpy = torch.zeros(4, device="cuda"), np.random.default_rng()
    for draw in [
        lambda x: x.fill_(torch.rand(()).item()),
        lambda x: x.fill_(random.random()),
        lambda x: x.fill_(np.random.rand()),
        lambda x: x.fill_(numpy.random()),
        lambda x: x.fill_(np.random.default_rng().random()),
    ]:
        with pytest.raises(kg.CaptureError, match="random numbers.*\n.*test_torch.py"):
            looped(gpu, 2, draw, kg.write(x))


@gpu_only
def test_random_numbers_advance_in_an_eager_step_or_by_index(gpu, torch):
    torch.manual_seed(1)
    noise = torch.stack([torch.randn(4, device="cuda") for _ in range(5)])
    drawn, indexed, g = torch.zeros_like(noise), torch.zeros_like(noise), kg.Graph(gpu)
    with g.repeat(5):
        trip = kg.read(g.trip_index())
        g.capture(lambda to, at: to.index_copy_(0, at, noise[at]), kg.write(indexed), trip)
        g.capture(
            lambda to, at: to.index_copy_(0, at, torch.randn(4, device="cuda")[None]),
            kg.write(drawn),
            trip,
            eager=True,
        )
    torch.manual_seed(1)
    g.compile().run()
    assert torch.equal(drawn, noise) and torch.equal(indexed, noise)


@gpu_only
def test_a_write_is_found_or_declared_and_must_not_be_declared_as_a_read(gpu, torch):
    x, count = torch.zeros(4, device="cuda"), torch.zeros(1, device="cuda")
    looped(gpu, 2, lambda x: x.add_(count.add_(1)), kg.update(x)).run()
    assert x.tolist() == [3] * 4 and count.item() == 2
    with pytest.raises(kg.CaptureError, match="does not declare"):
        looped(gpu, 2, lambda x, c: x.add_(c.add_(1)), kg.update(x), kg.read(count))
    assert count.item() == 2
    x.zero_()
    count.zero_()
    looped(gpu, 2, lambda x: x.add_(count.add_(1)), kg.update(x), uses=[kg.update(count)]).run()
    assert x.tolist() == [3] * 4


@gpu_only
def test_a_step_that_waits_is_refused_and_pytorch_goes_on(gpu, torch):
    x = torch.ones(4, device="cuda")
    with pytest.raises(kg.CaptureError, match="eager=True") as caught:
        looped(gpu, 2, lambda x: x.mul_(x.sum().item()), kg.update(x))
    assert isinstance(caught.value.__cause__, RuntimeError)
    looped(gpu, 2, lambda x: x.mul_(x.sum().item()), kg.update(x), eager=True).run()
    looped(gpu, 2, lambda x: x.add_(x.sum()), kg.update(x)).run()
    assert x.tolist() == [1600] * 4


@gpu_only
def test_the_decoder_gives_eager_pytorch_s_tokens_and_names_its_kernels(gpu, torch):
    import decode

    torch.manual_seed(0)
    model, tokens = decode.Model().cuda(), []
    unending = decode.decode_eagerly(model, end=-1)
    end = next(token for token in unending[30:] if token not in unending[:30])
    expected = decode.decode_eagerly(model, end)
    assert 30 < len(expected) < decode.LONGEST

    graph = decode.decoder(model, end, tokens)
    run, profiled = graph.compile(), graph.compile(profile=True)
    on_device = gpu.driver_version >= (12, 4)
    assert ("while node" in run.plan(), "host" not in run.plan()) == (on_device, on_device)
    for each in (run, run, run, profiled):
        tokens.clear()
        each.run()
        assert tokens == expected
    steps = profiled.profile().steps
    if gpu.driver_version >= (12, 3):
        nodes = [step for step in steps if "layer_norm" in step.time.label]
        assert len(nodes) == 2 * decode.LAYERS + 1, [step.time.label for step in steps]
    else:
        # The driver tells no names.
        nodes = [step for step in steps if step.time.label == "kernel"]
    assert all(step.time.count == len(expected) for step in nodes)
    assert nodes[0].file == decode.__file__


@gpu_only
def test_the_manual_s_first_program_trains_until_the_loss_is_low(torch):
    from regression import loss, optimizer, steps

    assert 1 < steps.item() < 1000 and loss.item() <= 0.2
    assert all(state["step"].item() == steps.item() for state in optimizer.state.values())


@gpu_only
def test_the_manual_s_program_finds_the_fixed_point(torch):
    from fixed_point import x

    assert (x - x.cos()).abs().max() < 1e-6
