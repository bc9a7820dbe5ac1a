"""Loops, branches, timers and profiles."""

import json

import numpy as np
import pytest

import kerngraph as kg


def test_if_and_else_nest(device):
    x, out, g = device.zeros(1, "float32"), device.zeros(2, "int32"), kg.Graph(device)
    g.fill(out, 0)
    with g.if_(x > 0):
        g.fill(out[0], 1)
        with g.if_(10 < x):
            g.fill(out[1], 1)
    with g.else_():
        g.fill(out[0], 2)
    run = g.compile()
    for value, expected in [(-1, [2, 0]), (5, [1, 0]), (20, [1, 1])]:
        x.upload(value)
        run.run()
        assert out.numpy().tolist() == expected


@pytest.mark.parametrize("on_host", [False, True])
def test_a_switch_runs_one_case_or_none(device, on_host):
    which, out, g = device.zeros(1, "int8"), device.zeros(1, "int32"), kg.Graph(device)
    g.fill(out, 0)
    with g.switch(kg.on_host(lambda w: w[0], kg.read(which)) if on_host else which):
        for number in (1, 2, 4):
            with g.case(number):
                g.fill(out, 10 * number)
    run, results = g.compile(), []
    for number in range(-1, 6):
        which.upload(number)
        run.run()
        results.append(out.item())
    assert results == [0, 0, 10, 20, 0, 40, 0]


def test_a_loop_counts_its_trips_and_reports_its_limit(device, kernels):
    x, trips, hit = (device.zeros(1, dtype) for dtype in ("int32", "int64", "int32"))
    g, seen = kg.Graph(device), []
    end = g.param("end", "int32", 5)
    g.fill(x, 0)
    with g.while_(x < end, test_first=False, max_trips=8, count_into=trips, hit_limit_into=hit):
        g.launch(kernels.add, kg.update(x), 1, 1)
        g.emit(lambda index: seen.append(index.item()), g.trip_index())
    run = g.compile()
    for value, expected in [(5, (5, 0)), (0, (1, 0)), (99, (8, 1))]:
        seen.clear()
        run.set(end, value)
        run.run()
        assert (trips.item(), hit.item()) == expected and seen == list(range(expected[0]))


def test_buffers_rotate(device):
    a, b, c = (device.upload([n]) for n in (0, 1, 0))
    g = kg.Graph(device)
    with g.repeat(10, rotate=[a, b, c]):
        g.host(np.add, kg.read(a), kg.read(b), kg.write(c))
    g.compile().run()
    assert (a.item(), b.item()) == (55, 89)


@pytest.mark.parametrize("cap", [None, (11, 4)])
def test_the_host_decides_a_loop(device, cap):
    device = (kg.Device.reference if device.is_reference else kg.Device.cuda)(driver_cap=cap)
    answers, trips, g = [False, True, True], device.zeros(1, "uint64"), kg.Graph(device)
    with g.while_(kg.on_host(answers.pop), count_into=trips):
        g.fill(g.temp("scratch", 1, "int8"), 0)
    g.compile().run()
    assert trips.item() == 2 and (cap is None or device.driver_version == cap)


def test_timings_and_a_profile(device, kernels, tmp_path):
    x, g = device.zeros(1, "int32"), kg.Graph(device)
    with g.repeat(10, label="coats"), g.timed("paint"):
        g.launch(kernels.add, kg.update(x), 1, 1, label="one more")
    run = g.compile(profile=True)
    run.run()
    timings, profile = run.timings(), run.profile()
    paint = timings.regions["paint"]
    assert paint.count == len(paint.recent) == 10 and 0 < paint.least <= paint.median < 1
    assert (paint.min, paint.max) == (min(paint.recent), max(paint.recent))
    assert timings.loops["coats"].recent == [10] and "paint" in str(timings)
    step = next(step for step in profile.steps if step.time.label == "one more")
    assert (step.file, step.time.count, profile.runs.count) == (__file__, 10, 1)
    assert "one more" in str(profile) and "digraph" in run.dot() and "coats" in run.plan()
    assert ".rs" not in profile.trace()
    profile.save(tmp_path / "a report")
    assert json.loads((tmp_path / "a report/trace.json").read_text()) == json.loads(profile.trace())
    with pytest.raises(OSError, match="cannot write") as raised:
        profile.save(tmp_path / "a report/trace.json")
    assert isinstance(raised.value, kg.FileError)
    run.reset_timings()
    assert run.timings().regions["paint"].count == 0
    assert run.benchmark(limit=0.02).runs.median > 0


def test_a_plan_tuned_at_compile_time_is_kept(reference):
    x, g = reference.zeros(1, "int32"), kg.Graph(reference)
    with g.while_(x == 0):
        g.fill(x, 1)
    for tune_at_compile in (False, True):
        run = g.compile(tune_at_compile=tune_at_compile)
        plan = run.plan()
        for _ in range(4):
            run.run()
        assert (run.plan() == plan) == tune_at_compile


def test_every_optimisation_can_be_switched_off(reference):
    x, g = reference.zeros(1, "int32"), kg.Graph(reference)
    with g.while_(x == 0):
        g.fill(x, 1)
    assert "guarded" in g.compile().plan()
    assert g.compile(without=kg._graph.OPTIMIZATIONS).plan() == g.compile(optimize=False).plan()
    assert g.compile(without=["unroll_loops"]).plan() != g.compile().plan()


def test_conditions_combine_and_a_loop_can_be_left(device, kernels):
    low, high, stop, after = (device.zeros(1, "int32") for _ in range(4))
    g = kg.Graph(device)
    g.fill(low, 0)
    g.fill(after, 0)
    with g.while_((low < high) & ~(stop != 0)):
        g.launch(kernels.add, kg.update(low), 1, 1)
        with g.if_((low == 7) | kg.on_host(lambda: False)):
            g.break_()
        g.launch(kernels.add, kg.update(after), 1, 1)
    run = g.compile()
    for end, stopped, expected in [(5, 0, (5, 5)), (9, 0, (7, 6)), (9, 1, (0, 0))]:
        high.upload(end)
        stop.upload(stopped)
        run.run()
        assert (low.item(), after.item()) == expected
    with pytest.raises(kg.InputError, match="one type"):
        _ = low < device.zeros(1, "int64")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats_are_filled_in_and_compared(device, dtype):
    x, taken, g = device.zeros(2, dtype), device.zeros(4, "int32"), kg.Graph(device)
    g.fill(x[0], -2.5)
    g.fill(x[1], float("nan"))
    for at, condition in enumerate([x[0] < -2, x[0] > -2.25, x[0] == x[0], x[1] >= x[0]]):
        with g.if_(condition):
            g.fill(taken[at], 1)
    g.compile().run()
    assert taken.numpy().tolist() == [1, 0, 1, 0]


def test_grids_and_trips_come_from_the_device(device, kernels):
    size, x, g = device.zeros(1, "int32"), device.zeros(2, "int32"), kg.Graph(device)
    g.fill(x, 0)
    with g.repeat(kg.DeviceSize(size, 600).div_ceil(2)):
        g.launch(kernels.add, kg.update(x[0]), 1, 1)
    g.launch(kernels.add, kg.update(x[1]), 1, 1, threads=kg.DeviceSize(size, 600))
    run = g.compile()
    for value, expected in [(5, [3, 1]), (0, [0, 0]), (600, [300, 1])]:
        size.upload(value)
        run.run()
        assert x.numpy().tolist() == expected
    size.upload(601)
    with pytest.raises(kg.InputError, match="is 601.*maximum of 600"):
        run.run()
