"""PyTorch steps on a GPU with nothing declared: their state, and their random numbers."""

from types import SimpleNamespace

import pytest

import kerngraph as kg

pytestmark = pytest.mark.gpu


def five_times(gpu, step, *args, **options):
    g = kg.Graph(gpu)
    with g.repeat(5):
        g.capture(step, *args, **options)
    return g.compile()


@pytest.fixture
def zero(torch):
    return lambda *shape: torch.zeros(shape or 1, device="cuda")


@pytest.mark.parametrize(
    "kind, options, zeroes",
    [
        ("AdamW", {"capturable": True}, True),
        ("AdamW", {"fused": True}, False),
        ("SGD", {"fused": True, "momentum": 0.9}, True),
    ],
)
def test_a_new_optimizer_takes_as_many_steps_as_eager_pytorch(gpu, torch, kind, options, zeroes):
    results = []
    for is_recorded in (False, True):
        w = torch.ones(4, device="cuda", requires_grad=True)
        optimizer = getattr(torch.optim, kind)([w], 0.1, **options)

        def step(w=w, optimizer=optimizer):
            if zeroes:
                optimizer.zero_grad()
            w.square().sum().backward()
            optimizer.step()

        if is_recorded:
            five_times(gpu, step).run()
        else:
            [step() for _ in range(5)]
        results.append((w.detach(), w.grad, optimizer.state[w]))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_what_is_found_orders_the_step_and_is_named(gpu, torch, zero):
    with torch.inference_mode():
        state = SimpleNamespace(position=zero(), more=zero().bool(), limit=zero())
        seen, g = zero(), kg.Graph(gpu)

        def step():
            torch.cuda._sleep(1_000_000)
            state.more.copy_(state.position.add_(1) < state.limit)

        inner = kg.Graph(gpu)
        inner.capture(step)
        g.fill(state.limit, 5.0)
        with g.while_(state.more, test_first=False):
            g.call(inner)
        g.copy(seen, state.position)
        for options in ({}, {"check_writes": True}):
            run = g.compile(**options)
            assert state.position.item() == 0
            run.run()
            assert seen.item() == 5
            assert "state.more" in run.plan(full=True)
            state.position.zero_()


def test_a_step_reads_what_an_earlier_one_assigned(gpu, torch, zero):
    x, state, g = zero(), SimpleNamespace(), kg.Graph(gpu)
    with g.repeat(3):
        g.capture(lambda: setattr(state, "index", x.long() + 1))
        g.capture(lambda: x.copy_(torch.arange(8.0, device="cuda")[state.index]))
    g.compile().run()
    assert x.item() == state.index.item() == 3


def test_an_assignment_that_a_run_cannot_repeat_is_warned_of(gpu, zero):
    x, state, g = zero(), SimpleNamespace(h=zero()), kg.Graph(gpu)
    with g.repeat(3):
        g.capture(lambda: x.copy_(state.h))
        g.capture(lambda: setattr(state, "h", x + 1))
    with pytest.warns(kg.GraphWarning, match="uses `state.h`, which a later step replaces"):
        g.compile()
    g = kg.Graph(gpu)
    with g.if_(gpu.view(x) > 0):
        g.capture(lambda: setattr(state, "h", x + 1))
    with pytest.warns(kg.GraphWarning, match="`state.h`, and is in a branch"):
        g.compile()


def test_a_training_step_may_be_split_into_several(gpu, torch, zero):
    results = []
    for is_recorded in (False, True):
        torch.manual_seed(0)
        model, x, g = torch.nn.Linear(4, 4, device="cuda"), zero(4), kg.Graph(gpu)
        optimizer = torch.optim.AdamW(model.parameters(), 0.1, fused=True)

        def backward(model=model, optimizer=optimizer, x=x):
            optimizer.zero_grad()
            model(x).square().sum().backward()

        steps = x.normal_, backward, optimizer.step
        if is_recorded:
            with g.repeat(5):
                [g.capture(step) for step in steps]
            g.compile().run()
        else:
            [step() for step in steps * 5]
        results.append(model.state_dict())
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_host_state_and_a_dropped_result_are_warned_of(gpu, zero):
    state = SimpleNamespace(h=zero())

    def rebinds(x):
        state.h = state.h + 1
        x.copy_(state.h)

    with pytest.warns(kg.GraphWarning, match="`rebinds` changes `state.h`") as caught:
        five_times(gpu, rebinds, kg.write(zero()))
    assert (caught[0].filename, caught[0].lineno) == (__file__, rebinds.__code__.co_firstlineno + 1)
    with pytest.warns(kg.GraphWarning, match="dropped"):
        five_times(gpu, lambda x: x + 1, kg.update(zero()))


def test_what_is_replaced_between_runs_is_warned_of(gpu, torch, zero):
    model, x = torch.nn.Linear(4, 4, device="cuda"), zero(4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    run = five_times(gpu, step)
    copies = {name: value.clone() for name, value in model.state_dict().items()}
    model.load_state_dict(copies)
    optimizer.zero_grad()
    run.run()
    assert model.bias.grad.tolist() == [1] * 4
    optimizer.param_groups[0]["lr"] = 0.2
    with pytest.warns(kg.GraphWarning, match=r"\['lr'\]` \(from 0.1 to 0.2\)"):
        run.run()
    model.load_state_dict(copies, assign=True)
    with pytest.warns(kg.GraphWarning, match="`model.weight`"):
        run.run()


def test_a_lost_fft_plan_is_refused(gpu, torch, zero):
    x = zero(64)
    run = five_times(gpu, lambda: x.add_(torch.fft.fft(x).real + 1))
    run.run()
    torch.backends.cuda.cufft_plan_cache.clear()
    with pytest.raises(kg.CaptureError, match="FFT plan"):
        run.run()


@pytest.mark.parametrize("is_declared", [False, True])
def test_state_is_not_copied_when_there_is_no_room(gpu, torch, monkeypatch, is_declared):
    x = torch.zeros(1 << 30, dtype=torch.uint8, device="cuda")
    monkeypatch.setattr(torch.cuda, "memory_reserved", torch.cuda.memory_allocated)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1 << 24, 0))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    five_times(gpu, lambda: x[: 1 << 25].add_(1), uses=[kg.update(x)] * is_declared).run()
    assert torch.cuda.max_memory_allocated() - before < x.nbytes // 4
    assert x[0].item() == 5 and x[-1].item() == 0


def test_declarations_take_modules_and_dense_layouts(gpu, torch):
    model = torch.nn.Conv2d(4, 4, 1, device="cuda").to(memory_format=torch.channels_last)
    x = torch.randn(2, 4, 3, 3, device="cuda").contiguous(memory_format=torch.channels_last)

    def step(model, images):
        assert images.stride() == x.stride()
        images.copy_(model(images))

    with torch.no_grad():
        expected = x.clone()
        [step(model, expected) for _ in range(5)]
        five_times(gpu, step, kg.read(model), kg.update(x)).run()
    assert torch.equal(x, expected)


def test_a_kernel_that_is_no_operator_is_found_by_its_arguments(gpu, torch, cp, zero):
    source = 'extern "C" __global__ void add(float* x, const float* y) { *x += *y; }'
    add, x, y, theirs = cp.RawKernel(source, "add"), zero(), zero(), cp.ones(1, "float32")

    def step():
        add((1,), (1,), (x.data_ptr(), y.data_ptr()))
        add((1,), (1,), (theirs, theirs))

    g, seen = kg.Graph(gpu), zero()
    g.capture(lambda: torch.cuda._sleep(4_000_000) or y.fill_(2), lane=kg.Token())
    g.capture(step)
    g.copy(seen, x)
    g.compile().run()
    assert seen.item() == 2 and theirs.item() == 2


def test_such_a_kernel_may_change_a_loop_s_state_or_a_tensor_that_is_not_found(
    gpu, torch, kt, cp, zero
):
    source = 'extern "C" __global__ void bump(float* x) { *x += 1; }'
    bump, x, hidden = cp.RawKernel(source, "bump"), zero(), zero()
    assert kt.fori_loop(0, 4, lambda i, x: bump((1,), (1,), (x.data_ptr(),)) or x, x) is x
    assert x.item() == 4
    address = hidden.data_ptr()
    with pytest.warns(kg.GraphWarning, match="a tensor of 4 bytes that is not reached"):
        five_times(gpu, lambda: bump((1,), (1,), (address,)))
    hidden.zero_()
    five_times(gpu, lambda: bump((1,), (1,), (address,)), uses=[kg.update(hidden)]).run()
    assert hidden.item() == 5


def test_declarations_take_an_optimizer_and_a_cache(gpu, torch, hf, zero):
    w, keys = zero(1, 1, 1, 2).requires_grad_(), zero(1, 1, 8, 2)
    optimizer, cache = torch.optim.SGD([w], 1.0), hf.Cache(layers=[hf.StaticLayer(8)])

    def step(optimizer, state):
        optimizer.zero_grad()
        (-w).sum().backward()
        optimizer.step()
        keys.copy_(state["cache"].update(w.detach(), w.detach(), 0)[0])

    step(optimizer, {"cache": cache})
    five_times(gpu, step, kg.update(optimizer), kg.update({"cache": cache})).run()
    assert keys[0, 0, :, 0].tolist() == [1, 2, 3, 4, 5, 6, 0, 0]


def test_a_tensor_can_be_freed_after_use_on_another_stream(gpu, torch, zero):
    x, side = zero(), torch.cuda.Stream()

    def step():
        main, more = torch.cuda.current_stream(), x + 1
        side.wait_stream(main)
        with torch.cuda.stream(side):
            x.copy_(more)
        more.record_stream(side)
        del more
        main.wait_stream(side)
        x.add_(x * 0)

    five_times(gpu, step).run()
    assert x.item() == 5

    def unjoined():
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.add_(1)

    with pytest.raises(kg.CaptureError, match="wait for each stream"):
        five_times(gpu, unjoined, warm_up=False)


def test_a_step_that_allocates_from_the_driver_is_still_hoisted(gpu, torch, cp, zero):
    x, runtime = zero(), cp.cuda.runtime

    def step():
        stream = torch.cuda.current_stream().cuda_stream
        scratch = runtime.mallocAsync(4, stream)
        runtime.memcpyAsync(scratch, x.add_(1).data_ptr(), 4, runtime.memcpyDeviceToDevice, stream)
        runtime.freeAsync(scratch, stream)

    five_times(gpu, step).run()
    assert x.item() == 5


def test_a_write_that_is_found_late_is_refused_only_if_other_steps_use_it(gpu, torch, zero):
    count, seen, x = zero(), zero(), zero()
    for is_shared in (False, True):
        g = kg.Graph(gpu)
        slot = g.slot("x", 1, "float32")
        g.capture(
            lambda x: x.copy_(count.add_(1) + torch.rand(1, device="cuda")),
            kg.write(slot),
            framework="torch",
        )
        g.copy(seen, count if is_shared else slot)
        run = g.compile()
        run.bind(slot, x)
        if is_shared:
            with pytest.raises(kg.CaptureError, match="changes `count`, which other steps use"):
                run.run()
        else:
            torch.manual_seed(3)
            run.run()
            torch.manual_seed(3)
            assert torch.equal(seen, 1 + torch.rand(1, device="cuda"))


@pytest.mark.parametrize("cap", [None, (11, 4)])
def test_random_numbers_are_eager_pytorch_s(torch, zero, cap):
    gpu, own = kg.Device.cuda(driver_cap=cap), torch.Generator("cuda")
    total, trip, odd = zero(1000), zero().long(), zero().bool()

    def always():
        noise = torch.nn.functional.dropout(torch.randn(1000, device="cuda"))
        total.add_(noise + torch.multinomial(torch.ones(50, device="cuda"), 1))
        odd.copy_(trip.add_(1) % 2)

    def sometimes():
        total.mul_(torch.rand_like(total) + torch.rand(1000, device="cuda", generator=own))

    def unrecorded():
        total.add_(torch.rand_like(total))

    def eagerly():
        for _ in range(5):
            always()
            if odd:
                sometimes()
        unrecorded()
        always()

    g = kg.Graph(gpu)
    with g.repeat(5):
        g.capture(always)
        with g.if_(odd):
            g.capture(sometimes, lane=kg.Token())
    g.capture(unrecorded, eager=True)
    g.capture(always, warm_up=False)
    state = torch.cuda.get_rng_state()
    run = g.compile()
    assert torch.equal(state, torch.cuda.get_rng_state())

    def outcome(side, seed):
        torch.manual_seed(seed), own.manual_seed(seed - 1), total.zero_(), trip.zero_()
        side(), side()
        return (
            total.clone(),
            torch.rand(4, device="cuda"),
            torch.rand(4, device="cuda", generator=own),
        )

    for side, seed in [(run.run, 7), (run.launch, 2**64 - 1)]:
        torch.testing.assert_close(outcome(side, seed), outcome(eagerly, seed), rtol=0, atol=0)
    with pytest.raises(kg.InputError, match="random numbers"):
        run.export()


def test_a_graph_of_pytorch_s_own_does_not_disturb_ours(gpu, torch, zero):
    x, y, theirs = zero(8), zero(8), torch.cuda.CUDAGraph()
    with torch.cuda.graph(theirs):
        y.normal_()
    run = five_times(gpu, lambda: x.normal_())
    torch.manual_seed(1)
    theirs.replay(), run.run(), theirs.replay()
    torch.manual_seed(1)
    expected = [zero(8).normal_() for _ in range(7)]
    assert torch.equal(x, expected[5]) and torch.equal(y, expected[6])


def test_work_that_the_host_does_in_a_step_is_warned_of(gpu, torch, zero):
    x, staged = zero(100), torch.zeros(100).pin_memory()
    five_times(gpu, lambda: x.copy_(staged, non_blocking=True))
    with pytest.warns(kg.GraphWarning, match="changes a CPU tensor"):
        five_times(gpu, lambda: x.copy_(staged.add_(1), non_blocking=True))


def test_a_step_with_no_warm_up_and_no_declaration_is_ordered_against_all(gpu, torch, zero):
    x, seen, g = zero(), zero(), kg.Graph(gpu)
    g.capture(lambda: torch.cuda._sleep(4_000_000) or x.fill_(1), warm_up=False)
    g.copy(seen, x)
    g.compile().run()
    assert seen.item() == 1


def test_an_attribute_that_several_recordings_assign_is_warned_of(gpu, zero):
    x, state, g = zero(), SimpleNamespace(), kg.Graph(gpu)
    scale = g.param("scale", float, 1)
    g.capture(lambda scale: setattr(state, "y", x + scale), scale)
    run = g.compile()
    run.run()
    assert state.y.item() == 1
    run.set(scale, 2)
    with pytest.warns(kg.GraphWarning, match="`state.y`, and is recorded for several"):
        run.run()


def test_state_that_cupy_makes_at_the_first_call_starts_anew(gpu, torch, cp, zero):
    x, state = zero(), SimpleNamespace(count=None)

    def step():
        if state.count is None:
            state.count = cp.zeros(1, "float32")
        state.count += 1
        x.add_(1)

    five_times(gpu, step).run()
    assert state.count.item() == x.item() == 5


def test_a_cupy_step_s_undeclared_tensor_is_warned_of_in_inference_mode(gpu, torch, cp, zero):
    with torch.inference_mode():
        x, count = cp.zeros(1, "float32"), zero()

        def step(x):
            scratch = torch.as_tensor(x + 1, device="cuda").add_(count.add_(1))
            x[...] = cp.asarray(scratch)

        with pytest.warns(kg.GraphWarning, match="`count` without declaring it") as caught:
            five_times(gpu, step, kg.update(x))
    assert len(caught) == 1
