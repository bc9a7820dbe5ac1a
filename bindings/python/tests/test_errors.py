"""Mistakes are reported at their Python line, and bad input is refused."""

import inspect
import pickle
import time
import traceback

import numpy as np
import pytest

import kerngraph as kg


def next_line():
    return inspect.currentframe().f_back.f_lineno + 1


def test_all_mistakes_come_at_once_with_their_lines(device, kernels):
    x, g = device.zeros(4, "int32"), kg.Graph(device)
    first = next_line()
    g.launch(kernels.add, kg.update(x), 1.5, 4)
    with g.if_(x):
        g.copy(x[:2], x[1:], label="shift")
    with pytest.raises(kg.GraphError) as caught:
        g.compile()
    error = pickle.loads(pickle.dumps(caught.value))
    assert {(m.file, m.line) for m in error.mistakes} >= {(__file__, first), (__file__, first + 1)}
    assert f"{__file__}:{first}" in str(error) and ".rs" not in str(error)


def test_a_direct_launch_is_refused_at_its_line(device, kernels):
    x = device.zeros(1, "int32")
    with pytest.raises(kg.InputError, match="1024") as caught:
        line = next_line()
        device.launch(kernels.add, kg.update(x), 1, 1, block=2048)
    assert f"{__file__}:{line}" in str(caught.value)


@pytest.mark.parametrize("kind", ["host", "emit", "condition", "capture", "built"])
def test_an_exception_in_a_function_comes_back_with_its_traceback(device, kernels, kind):
    def fail(*args):
        return {}["the key"]

    x, g = device.zeros(1, "int32"), kg.Graph(device)
    if kind == "host":
        g.host(fail, kg.read(x))
    elif kind == "emit":
        g.emit(fail, x)
    elif kind == "capture":
        g.capture(fail, kg.write(x), framework="raw")
    elif kind == "built":
        g.launch(kernels.biased, kg.Built(16, fail, kg.read(x)))
    else:
        with g.if_(kg.on_host(fail)):
            g.fill(x, 1)
    with pytest.raises(KeyError, match="the key") as caught:
        g.compile().run()
    assert traceback.extract_tb(caught.tb)[-1].name == "fail"
    assert __file__ in caught.value.__notes__[0]


def test_a_twin_is_held_to_what_it_declares(reference):
    x, g = reference.zeros(1, "int32"), kg.Graph(reference)
    g.launch(reference.twin_kernel(lambda launch, x: x.fill(1)), kg.read(x))
    with pytest.raises(ValueError, match="read-only"):
        g.compile().run()


def test_undeclared_writes_are_found(reference):
    x, y, g = np.zeros(2), np.zeros(2), kg.Graph(reference)
    g.fill(y, 0.0)
    g.capture(lambda x: y.fill(1), kg.write(x), label="stray")
    with pytest.raises(kg.GraphError, match="stray"):
        g.compile(check_writes=True).run()


def test_a_comparison_that_numpy_has_already_made_is_no_condition(reference):
    residual, flag = np.ones(1), np.ones(1, bool)
    for condition in (residual > 0.5, flag):
        g = kg.Graph(reference)
        with g.while_(condition):
            g.fill(residual, 0.0)
            g.fill(flag, False)
        if condition is flag:
            g.compile().run()
        else:
            with pytest.raises(kg.GraphError, match=r"device.view\(array\) > 0"):
                g.compile()
    assert not flag[0]


def test_boolean_conditions_are_checked_in_linear_time(reference):
    def seconds(count):
        g = kg.Graph(reference)
        for flag in np.ones((count, 2), bool)[:, :1]:
            g.fill(flag, True)
            inside(g.if_(flag), lambda: None)
        # The last condition is refused, so `compile` ends right after this check.
        inside(g.if_(np.ones(1, bool)), lambda: None)
        started = time.process_time()
        with pytest.raises(kg.GraphError, match="cannot change"):
            g.compile()
        return time.process_time() - started

    # Comparing each condition with each write takes over 3 s.
    assert seconds(8000) < 0.5


def test_a_region_needs_its_with(reference):
    g = kg.Graph(reference)
    line = next_line()
    g.repeat(3)
    with pytest.raises(kg.GraphError, match=f"(?s)no `with`.*:{line}"):
        g.fill(reference.zeros(1, int), 1)


def inside(block, action):
    with block:
        action()


def cases(g, x, *numbers):
    with g.switch(x[0]):
        for number in numbers:
            inside(g.case(number), lambda: None)


BAD = {
    "read(x)": lambda d, g, x: g.host(print, x),
    "no truth value": lambda d, g, x: bool(x),
    "decided when the graph runs": lambda d, g, x: bool(x > 0),
    "right after": lambda d, g, x: g.else_(),
    "directly inside": lambda d, g, x: g.case(0),
    "only `case`": lambda d, g, x: inside(g.switch(x[0]), lambda: g.fill(x, 0)),
    "rising order": lambda d, g, x: cases(g, x, 1, 1),
    "to 1023": lambda d, g, x: cases(g, x, 10**9),
    "case 1024 is too large": lambda d, g, x: cases(g, x, 1023, 1024),
    "before this block has ended": lambda d, g, x: inside(g.repeat(1), g.compile),
    "out of bounds": lambda d, g, x: x[2:5],
    "out of bounds for": lambda d, g, x: x[-5],
    "no step": lambda d, g, x: x[::2],
    "cannot have the shape": lambda d, g, x: x.reshape(3),
    "whole number": lambda d, g, x: x[:1].cast("int64"),
    "not an integer": lambda d, g, x: g.fill(x, 0.5),
    "does not fit int32": lambda d, g, x: g.fill(x, 2**31),
    "too large for float32": lambda d, g, x: g.param("p", "float32", 1e300),
    "do not fit int32": lambda d, g, x: x.upload([1, 2, 3, 2**40]),
    "of shape (3,)": lambda d, g, x: x.upload([1, 2, 3]),
    "cannot convert": lambda d, g, x: g.copy(x, x.cast("float32")),
    "is not one of": lambda d, g, x: d.upload(["text"]),
    "is -1": lambda d, g, x: g.repeat(-1),
    "must be from 0": lambda d, g, x: d.zeros((2**40, 2**40), "int8"),
    "out of memory": lambda d, g, x: d.zeros(2**50, "int8"),
    "no integer": lambda d, g, x: g.param("p", "float32") + 1,
    "cannot decide": lambda d, g, x: g.if_(x.cast("float32")[0]),
    "not bool": lambda d, g, x: g.if_(True),
    "must be int64": lambda d, g, x: g.repeat(1, count_into=x[0]),
    "no optimisation": lambda d, g, x: g.compile(without=["speed"]),
    "time limit is nan": lambda d, g, x: g.compile().run(timeout=float("nan")),
    "cannot be bound": lambda d, g, x: g.compile().bind(x, x),
    "declares no write": lambda d, g, x: g.capture(print, kg.read(x)),
    "must be a Kernel": lambda d, g, x: g.launch("add"),
    "is undefined": lambda d, g, x: d.compile("__global__ void f() { g(); }"),
    "choose 11.4": lambda d, g, x: kg.Device.reference(driver_cap=(10, 2)),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_is_refused_with_the_reason(reference, words):
    with pytest.raises((kg.Error, TypeError)) as caught:
        BAD[words](reference, kg.Graph(reference), reference.zeros(4, "int32"))
    assert words in str(caught.value)


def test_a_gpu_that_is_not_there():
    with pytest.raises(kg.UnavailableError):
        kg.Device.cuda(999)
