"""Snapshots of the Python state that a function reaches, and guards on them."""

import functools
import random
from types import SimpleNamespace

import numpy as np
import pytest

from kerngraph._ranges import AddressSet
from kerngraph._state import Guard, Snapshot, noting_names

SETTINGS = {"rate": 0.5}


class Slotted:
    __slots__ = ("depth",)


class Model:
    scale = 2

    def __init__(self):
        self.layers, self.inner, self.unused = [SimpleNamespace(size=1)], Slotted(), 0
        self.inner.depth, self.table = 0, np.zeros(2)

    def step(self):
        total = self.layers[0].size + self.inner.depth + self.table[0]
        return total * self.scale * SETTINGS["rate"]


CHANGES = {
    "self.layers[0].size": lambda model, patch: patch.setattr(model.layers[0], "size", 2),
    "len(self.layers)": lambda model, patch: model.layers.append(object()),
    "self.inner.depth": lambda model, patch: patch.setattr(model.inner, "depth", 1),
    "self.table": lambda model, patch: model.table.fill(1),
    "Model.scale": lambda model, patch: patch.setattr(Model, "scale", 3),
    "SETTINGS['rate']": lambda model, patch: patch.setitem(SETTINGS, "rate", 0.25),
}


@pytest.mark.parametrize("path", CHANGES)
def test_a_change_is_found_and_named_once(path, monkeypatch):
    model = Model()
    roots = {"step": functools.partial(model.step)}
    before = Snapshot(roots)
    guard = Guard(before, lambda *place: True)
    assert guard.take_changes() == before.changes_to(Snapshot(roots)) == []
    CHANGES[path](model, monkeypatch)
    assert [change.path for change in before.changes_to(Snapshot(roots))] == [path]
    assert [change.path for change in guard.take_changes()] == [path]
    assert guard.take_changes() == []


def test_equal_numbers_and_unused_attributes_are_no_change():
    model, names = Model(), set()
    model.layers[0].size = float("1e3")
    with noting_names(names):
        model.step()
    guard = Guard(Snapshot({"step": model.step}, names), lambda *place: True)
    model.unused, model.layers[0].size = 1, float("1000")
    assert guard.take_changes() == []
    model.layers[0].size = 1000
    assert list(map(str, guard.take_changes())) == ["`self.layers[0].size` (from 1000.0 to 1000)"]


def test_an_address_set_agrees_with_a_set_of_addresses():
    rng = random.Random(1)
    for _ in range(200):
        extents = [(rng.randrange(60), rng.randrange(8)) for _ in range(rng.randrange(8))]
        addresses = {at for start, nbytes in extents for at in range(start, start + nbytes)}
        start, nbytes = rng.randrange(70), rng.randrange(1, 8)
        asked, union = set(range(start, start + nbytes)), AddressSet(extents)
        assert union.covers(start, nbytes) == (asked <= addresses)
        assert union.overlaps(start, nbytes) == bool(asked & addresses)


def test_a_large_or_deep_structure_is_cut_short():
    chain = None
    for _ in range(20_000):
        chain = SimpleNamespace(next=chain)
    places = Snapshot({"chain": chain}).places
    assert len(places) == 20_001 and max(map(len, places)) < 220
    assert len(Snapshot({"data": [[0] * 5000 for _ in range(100)]}).places) < 210_000
