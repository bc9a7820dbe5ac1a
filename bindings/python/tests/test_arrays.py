"""NumPy arrays and other producers: borrowing them, and what host steps get."""

import gc
import weakref

import numpy as np
import pytest

import kerngraph as kg


class Wrapped:
    """An array that speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Old(Wrapped):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("wrap", [np.asarray, Wrapped, Old])
def test_an_array_is_shared_and_kept_alive(reference, wrap):
    base, g = np.zeros((3, 2), "float32"), kg.Graph(reference)
    alive = weakref.ref(base)
    g.fill(wrap(base[1]), 2.0)
    run = g.compile()
    del base, g
    gc.collect()
    run.run()
    assert alive().tolist() == [[0, 0], [2, 2], [0, 0]]
    run.close()
    assert alive() is None


@pytest.mark.parametrize("wrap", [np.asarray, Wrapped])
@pytest.mark.parametrize(
    "array, reason",
    [
        (np.zeros((3, 4)).T, "not contiguous"),
        (np.zeros(8)[::2], r"strides of \(16,\)"),
        (np.zeros(8)[::-1], "not contiguous"),
        (np.zeros(9, "uint8")[1:].view("int64"), "not aligned"),
        (np.zeros(2, ">i4"), ">i4|byte (order|swap)"),
        (np.zeros(2, object), "object|only supports"),
        (np.frombuffer(bytes(8)), "read-?only|writeable"),
    ],
)
def test_a_layout_that_cannot_be_used_is_refused(reference, wrap, array, reason):
    with pytest.raises(kg.InputError, match=reason):
        kg.Graph(reference).fill(wrap(array), 0)


@pytest.mark.parametrize("to, source", [(0, 0), (1, 0), (0, 1), (3, 0)])
def test_a_buffer_takes_its_own_elements_as_numpy_would(reference, to, source):
    array, expected = np.arange(6), np.arange(6)
    expected[to : to + 3] = expected[source : source + 3]
    reference.view(array)[to : to + 3].upload(array[source : source + 3])
    assert array.tolist() == expected.tolist()


def test_read_only_memory_is_not_written_through_a_slot(reference):
    inner, frozen = kg.Graph(reference), np.frombuffer(np.arange(2.0).tobytes())
    source, to = inner.slot("source", 2, float), inner.slot("to", 2, float)
    inner.copy(to[:], source)
    run, out = inner.compile(), np.zeros(2)
    run.bind(source, frozen)
    run.bind(to, out)
    run.run()
    assert out.tolist() == [0, 1]
    with pytest.raises(kg.InputError, match="read-only"):
        run.bind(to, frozen)
    with pytest.raises(kg.InputError, match="read-only"):
        kg.Graph(reference).call(inner, {source: out, to: frozen})


def test_views_of_one_array_are_seen_to_overlap():
    for seed in range(20):
        x, g = np.zeros(4, "int32"), kg.Graph(kg.Device.reference(seed=seed))
        g.fill(x[:3], 1)
        g.fill(x[1:], 2)
        g.fill(x.view("uint32")[2:3], 3)
        g.compile().run()
        assert x.tolist() == [1, 2, 3, 2]
    g.copy(x[1:], x[:3])
    with pytest.raises(kg.GraphError, match="overlap"):
        g.compile()


def test_a_host_step_s_arrays_can_be_kept(device):
    x, y, kept = device.upload([[1, 2]]), device.zeros((), "float32", pinned=True), []

    def step(scale, total, x, shift):
        total[...] += x.sum() * scale + shift
        kept.append((total, x))

    g = kg.Graph(device)
    with g.repeat(2):
        g.host(step, g.param("a", float, 0.5), kg.update(y), kg.read(x), g.param("b", "int8", -1))
    g.compile().run()
    assert y.item() == 1
    del g, x, y
    assert [(total.item(), x.tolist()) for total, x in kept] == [(0.5, [[1, 2]]), (1, [[1, 2]])]
    with pytest.raises(ValueError, match="read-only"):
        kept[0][0][...] = 7


def test_a_host_step_takes_numpy_arrays_on_any_device(device):
    x, total, g = device.upload([1.0, 2.0]), np.zeros(2), kg.Graph(device)
    with g.repeat(3):
        g.host(lambda total, x: np.add(total, x, out=total), kg.update(total), kg.read(x))
    g.compile().run()
    assert total.tolist() == [3, 6]


@pytest.mark.gpu
def test_a_gpu_step_refuses_a_numpy_array(gpu):
    with pytest.raises(kg.InputError, match="host memory"):
        kg.Graph(gpu).fill(np.zeros(2), 1)


def test_the_reference_device_calls_a_captured_function_each_time(reference):
    x, g, random = np.zeros(3), kg.Graph(reference), np.random.default_rng(1)
    with g.repeat(3):
        g.capture(lambda x, at: x.put(at, random.random()), kg.write(x), kg.read(g.trip_index()))
    g.compile().run()
    assert x.tolist() == np.random.default_rng(1).random(3).tolist()


def test_a_captured_step_takes_dense_layouts_and_containers(reference):
    columns, g = np.zeros((2, 3, 4)).transpose(2, 0, 1), kg.Graph(reference)
    nested, total = {"a": [np.zeros(2)], "b": (np.zeros(3), "text")}, np.zeros(2)

    def step(columns, state):
        assert columns.shape == (4, 2, 3) and state is nested
        columns[3, 1, 0] = 5
        state["a"][0] += 1

    g.capture(step, kg.update(columns), kg.update(nested))
    g.copy(total, nested["a"][0])
    g.compile(check_writes=True).run()
    assert columns[3, 1, 0] == columns.sum() == 5 and total.tolist() == [1, 1]
    with pytest.raises(kg.InputError, match="not contiguous"):
        g.capture(step, kg.update(columns[::2]))
    with pytest.raises(TypeError, match="holds no view or array"):
        g.capture(step, kg.update([1.0]))


def test_a_captured_step_may_declare_nothing(reference):
    x, more, g = np.ones(1), np.ones(1, bool), kg.Graph(reference)
    with g.while_(more):
        g.capture(lambda: np.less(np.multiply(x, 2, out=x), 10, out=more))
    g.compile().run()
    assert x.tolist() == [16]


def test_a_result_that_would_be_dropped_is_warned_of(reference):
    x, g = np.zeros(1), kg.Graph(reference)
    g.capture(lambda x: np.add(x, 1, out=x), kg.update(x))
    g.compile().run()
    g.capture(lambda x: x + 1, kg.update(x), label="adds")
    with pytest.warns(kg.GraphWarning, match="`adds` returns a new array") as caught:
        g.compile().run()
    assert caught[0].filename == caught[0].message.mistakes[0].file == __file__


def test_a_write_to_a_jax_array_is_warned_of(reference):
    immutable = type("ArrayImpl", (Wrapped,), {"__module__": "jaxlib._jax"})(np.zeros(2))
    g = kg.Graph(reference)
    g.copy(np.zeros(2), immutable)
    with pytest.warns(kg.GraphWarning, match="JAX takes it never to change"):
        g.fill(immutable, 1.0)
