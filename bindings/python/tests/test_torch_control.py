"""`kerngraph.torch`: each loop and branch gives what Python's gives, on the CPU and on a GPU."""

import collections
import dataclasses
import importlib
import random
from types import SimpleNamespace

import pytest

import kerngraph as kg

gpu_only = pytest.mark.gpu
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Counter:
    count: object
    name: str = "trips"


def python_while(cond, body, state):
    while cond(state):
        state = body(state)
    return state


def python_fori(lower, upper, body, state):
    for index in range(lower, upper):
        state = body(state.new_tensor(index).long(), state)
    return state


PYTHON = SimpleNamespace(
    while_loop=python_while,
    fori_loop=python_fori,
    cond=lambda holds, yes, no, operands=(): (yes if holds else no)(*operands),
)


@pytest.fixture
def recordings(kt, monkeypatch):
    """The programs that are made during the test."""
    dispatch, made = importlib.import_module("kerngraph.torch._dispatch"), []
    make = dispatch.Program
    monkeypatch.setattr(dispatch, "Program", lambda *args: made.append(make(*args)) or made[-1])
    kt.clear_cache()
    return made


def is_on_the_device_if_it_can_be(program):
    has_while_nodes = kg.Device.cuda().driver_version >= (12, 4)
    form = "while node" if has_while_nodes else "conditional nodes need CUDA 12.4"
    return form in program.executable.plan()


def test_state_is_any_nesting_and_its_leaves_may_change_places(torch, kt, place):
    def body(state):
        a, b = state["pair"]
        return {"counter": Counter(state["counter"].count + 1), "pair": Pair(b + a, a)}

    one = torch.ones(2, device=place)
    start = {"pair": Pair(one, one), "counter": Counter(torch.tensor(0))}
    for limit, expected in [(100, (144, 89, 10)), (0, (1, 1, 0))]:
        end = kt.while_loop(lambda it, limit=limit: it["pair"].a[0] < limit, body, start)
        assert (end["pair"].a[1], end["pair"].b[1], end["counter"].count) == expected
        assert end["counter"].count.is_cpu and one.tolist() == [1, 1]


def test_a_leaf_that_is_changed_in_place_is_the_caller_s(torch, kt, place):
    log, x = torch.zeros(4, device=place), torch.ones((), device=place)
    same, y = kt.fori_loop(
        1, 4, lambda i, log, x: (log.index_copy_(0, i.view(1), x.view(1)), x * 2), (log, x)
    )
    assert same is log and log.tolist() == [0, 1, 2, 4] and (x.item(), y.item()) == (1, 8)


def test_python_numbers_can_be_assigned_to_elements(torch, kt, place):
    def body(index, x):
        new = x * 2
        new[0] = 0.1
        new[index.view(1)] = -3
        new[new > 7] = 5
        return new

    ours, theirs = (ops.fori_loop(1, 4, body, torch.ones(5, device=place)) for ops in (kt, PYTHON))
    assert torch.equal(ours, theirs) and ours[1:].tolist() == [-12, -6, -3, 5]


def test_loops_and_branches_nest_and_draw_as_python_s_do(torch, kt, place):
    own, visits = torch.Generator(place), torch.zeros((), device=place)

    def program(ops, x):
        def noisy(x):
            visits.add_(1)
            return x + torch.rand(x.shape, device=place, generator=own)

        def halve(x):
            return ops.cond(torch.rand((), device=place) < 0.5, noisy, lambda x: x, (x / 2,))

        def outer(index, x):
            scale = x.abs() + 10 + index
            inner = ops.while_loop(lambda y: y.max() > 2, halve, scale)
            return inner + scale * torch.randn_like(x)

        return ops.fori_loop(0, 6, outer, x)

    def outcome(ops, seed):
        torch.manual_seed(seed), own.manual_seed(seed + 1), visits.zero_()
        result = program(ops, torch.ones(8, device=place))
        return result, visits.clone(), torch.rand(2, device=place), own.get_state()

    for seed in range(3):
        torch.testing.assert_close(outcome(kt, seed), outcome(PYTHON, seed), rtol=0, atol=0)


def test_only_the_branch_that_is_taken_has_an_effect(torch, kt, place):
    table, misses = torch.arange(4.0, device=place), torch.zeros(1, device=place)
    for index, expected in [(9, 1), (2, 2), (7, 2)]:
        at = torch.tensor([index], device=place)
        found = kt.cond(at < 4, lambda at: {"x": table[at]}, lambda _: {"x": misses.add_(1)}, (at,))
        assert found["x"].item() == expected
    flag = torch.tensor(True, device=place)
    kt.cond(flag, lambda: flag.fill_(False), lambda: flag)
    assert not flag
    assert kt.cond(False, None, lambda: 3) == 3


def test_gradients_accumulate_and_an_optimizer_steps_in_a_branch(torch, kt, place):
    def train(ops):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 1, device=place)
        optimizer = torch.optim.AdamW(model.parameters(), 0.1, fused=True)

        def update():
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)

        def body(index, total):
            loss = model(torch.randn(8, 4, device=place)).square().mean()
            loss.backward()
            ops.cond(index % 4 == 3, update, lambda: None)
            return total + loss.detach()

        return ops.fori_loop(0, 10, body, torch.zeros((), device=place)), model.state_dict()

    torch.testing.assert_close(train(kt), train(PYTHON), rtol=0, atol=0)


def random_function(torch, rng, log, depth):
    """A function of the operations to use and a pair of tensors, which returns such a pair."""
    kind = rng.choice(["sequence", "while", "if"] if depth else ["swap", "noise", "log", "mix"])
    if not depth:
        return {
            "swap": lambda ops, a, b: (b, a),
            "noise": lambda ops, a, b: (a + torch.randn_like(a), b),
            "log": lambda ops, a, b: (a, b + log.add_(a).cos()),
            "mix": lambda ops, a, b: ((a + b).sin(), a),
        }[kind]
    first, second = (random_function(torch, rng, log, depth - 1) for _ in range(2))

    def loop(ops, a, b):
        trips = (a.abs().sum() * 7).long() % 3
        state = ops.while_loop(
            lambda it: it[0] > 0, lambda it: (it[0] - 1, first(ops, *it[1])), (trips, (a, b))
        )
        return second(ops, state[1][0] + b, state[1][1])

    def branch(ops, a, b):
        return ops.cond(a[0] > b[1], lambda: first(ops, a, b), lambda: second(ops, b, a))

    return {
        "sequence": lambda ops, *it: second(ops, *first(ops, *it)),
        "while": loop,
        "if": branch,
    }[kind]


@gpu_only
@pytest.mark.parametrize("seed", range(6))
def test_a_random_program_gives_python_s_bits(torch, kt, seed):
    log = torch.zeros(4, device="cuda")
    function = random_function(torch, random.Random(seed), log, depth=3)

    def outcome(ops, run):
        torch.manual_seed(run), log.zero_()
        state = (torch.zeros((), device="cuda"), tuple(torch.randn(2, 4, device="cuda")))
        end = ops.while_loop(
            lambda it: it[0] < 4, lambda it: (it[0] + 1, function(ops, *it[1])), state
        )
        return end, log.clone(), torch.rand(2, device="cuda")

    for run in range(3):
        torch.testing.assert_close(outcome(kt, run), outcome(PYTHON, run), rtol=0, atol=0)


BAD = {
    "keep its shape": lambda kt, x: kt.while_loop(lambda x: x.sum() > 0, lambda x: x[1:], x),
    "make it a tensor": lambda kt, x: kt.fori_loop(0, 2, lambda i, x, n: (x, n + 1), (x, 0)),
    "same nesting": lambda kt, x: kt.fori_loop(0, 2, lambda i, x: [x], x),
    "one element": lambda kt, x: kt.while_loop(lambda x: x > 0, lambda x: x, x),
    "one integer": lambda kt, x: kt.fori_loop(0, x, lambda i, x: x, x),
}


@pytest.mark.parametrize("words", BAD)
def test_a_mistake_is_refused_with_the_way_out(torch, kt, place, words):
    with pytest.raises(kg.InputError, match=words):
        BAD[words](kt, torch.ones(3, device=place))


def test_a_gradient_is_given_or_refused(torch, kt, place):
    w, x = torch.tensor(2.0, device=place, requires_grad=True), torch.ones((), device=place)
    for program, gradient in [
        (lambda: kt.fori_loop(0, 3, lambda i, x: x * w, x), 12),
        (lambda: kt.fori_loop(0, 3, lambda i, x: x * 2, w), 8),
        (lambda: kt.cond(x > 0, lambda: w * 3, lambda: x), 3),
    ]:
        if place == "cpu":
            assert torch.autograd.grad(program(), w)[0] == gradient
        else:
            with pytest.raises(kg.InputError, match="requires a gradient"):
                program()


@gpu_only
def test_it_records_once_for_each_set_of_shapes_in_a_bounded_cache(
    torch, kt, recordings, monkeypatch
):
    def solve(matrix, bias):
        return kt.fori_loop(0, len(matrix) + 1, lambda i, x: matrix @ x + bias, bias * 0)

    def check(size, value):
        eye = torch.eye(size, device="cuda")
        assert solve(eye, eye[0] * value)[0].item() == (size + 1) * value

    monkeypatch.setattr("kerngraph.torch._cache.CAPACITY", 2)
    # The second recording learns that the closure's tensors change, and copies them from then on.
    for value in range(5):
        check(4, value)
    assert len(recordings) == 2 and is_on_the_device_if_it_can_be(recordings[0])
    check(5, 1), check(4, 1), check(6, 1), check(4, 1)
    assert len(recordings) == 4
    check(5, 1)
    assert len(recordings) == 5


@gpu_only
def test_it_records_again_when_what_it_reached_is_replaced(torch, kt, recordings):
    model, x = torch.nn.Linear(1, 1, bias=False, device="cuda"), torch.ones(1, device="cuda")

    @torch.no_grad()
    def power(trips):
        return kt.fori_loop(0, trips, lambda i, x: model(x), x).item()

    model.load_state_dict({"weight": x[None] * 2})
    assert (power(0), power(3), power(0), power(4), len(recordings)) == (1, 8, 1, 16, 1)
    model.load_state_dict({"weight": x[None] * 3}, assign=True)
    assert (power(2), len(recordings)) == (9, 2)
    model.requires_grad_(False)
    assert (power(2), len(recordings)) == (9, 3)


@gpu_only
def test_what_a_recording_would_get_wrong_is_refused(gpu, torch, kt):
    x = torch.ones(1, device="cuda")
    state, g = SimpleNamespace(h=x), kg.Graph(gpu)
    with pytest.raises(kg.CaptureError, match=r"(?s)`state.h`.*test_torch_control.py"):
        kt.fori_loop(0, 3, lambda i, x: setattr(state, "h", state.h + 1) or x, x)
    with pytest.raises(kg.InputError, match="leave it out of the state"):
        kt.fori_loop(0, 3, lambda i, y: y + x.add_(1), x)
    with pytest.raises(kg.CaptureError, match="cannot wait"):
        kt.fori_loop(0, 3, lambda i, x: x * i.item(), x)
    g.capture(lambda: kt.fori_loop(0, 3, lambda i, x: x, x))
    with pytest.raises(kg.CaptureError, match="cannot be inside `g.capture`"):
        g.compile()
    assert kt.fori_loop(0, 3, lambda i, x: x * 2, x).item() == 8


def test_the_compile_backend_runs_loops_and_branches(torch, kt, place, recordings):
    layer = torch.nn.Linear(4, 4, device=place)

    def program(x, limit):
        def body(count, x):
            x = torch.cond(count % 2 == 0, lambda x: layer(x).tanh(), lambda x: x + 1, (x,))
            return count + 1, x

        count, x = torch.while_loop(lambda count, x: count < limit, body, (limit * 0, x * 2))
        return x - count

    compiled = torch.compile(program, backend="kerngraph", fullgraph=True)
    with torch.no_grad():
        for trips in (5, 0, 8, 3):
            x, limit = torch.randn(4, device=place), torch.tensor(trips, device=place)
            expected = x * 2
            for count in range(trips):
                expected = expected + 1 if count % 2 else layer(expected).tanh()
            torch.testing.assert_close(compiled(x, limit), expected - trips)
    if place == "cuda":
        assert 1 <= len(recordings) <= 2 and is_on_the_device_if_it_can_be(recordings[-1])
        with pytest.raises(kg.InputError, match="requires a gradient"):
            compiled(x, limit)


def test_the_backend_splits_any_graph_and_keeps_gradients_on_the_cpu(torch, kt, monkeypatch):
    monkeypatch.setattr("kerngraph.torch._backend._with_inductor", lambda module: module)
    layer = torch.nn.Linear(1, 1)

    def program(x):
        with torch.no_grad():
            (scale,) = torch.while_loop(lambda y: y.sum() < 50, lambda y: (y * 2,), (x.abs() + 1,))
        _, x = torch.while_loop(
            lambda i, x: i < 3, lambda i, x: (i + 1, layer(x)), (torch.tensor(0), layer(x))
        )
        return (x * scale).sum()

    compiled = torch.compile(program, backend=kt.backend, fullgraph=True)
    for rows in (3, 5):
        x = torch.randn(rows, 1)
        scale = python_while(lambda y: y.sum() < 50, lambda y: y * 2, x.abs() + 1)
        losses = compiled(x), (layer(layer(layer(layer(x)))) * scale).sum()
        torch.testing.assert_close(*((it, torch.autograd.grad(it, layer.weight)) for it in losses))
