"""One rank of a test in test_ranks.py. Usage: rank.py CASE."""

import faulthandler
import gc
import importlib
import os
import sys
import threading
import time
import warnings
import weakref
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import kerngraph as kg
import kerngraph.torch as kt

RANK = int(os.environ["RANK"])
sys.path.append(str(Path(__file__).parents[1] / "examples"))
example = importlib.import_module("train_ranks")


def add_up(x):
    total = x.clone()
    dist.all_reduce(total)
    return total


def training(group):
    ours = example.Trainer()
    steps, loss = example.train(ours, group)
    eager, eager_steps, eager_loss = example.Trainer(), 0, torch.inf
    while eager_steps < example.MOST_STEPS and eager_loss > example.GOOD_ENOUGH:
        eager_steps, eager_loss = eager_steps + 1, eager.step()
    assert 5 < steps == eager_steps < example.MOST_STEPS and loss == eager_loss
    assert all(map(torch.equal, ours.model.parameters(), eager.model.parameters()))


def recording_again_on_one_rank(group):
    for call in range(4):
        amount = 1 + RANK * call
        zero = torch.zeros((), device="cuda")
        x = kt.fori_loop(0, 3, lambda _, x, by=amount: add_up(x + by), zero, group=group)
        assert x == 7 * (2 + call)


def a_graph_with_a_parameter(group):
    x, g = torch.zeros((), device="cuda"), kg.Graph(kg.Device.cuda())
    amount = g.param("amount", "int32", 1)
    with g.repeat(3):
        g.capture(lambda by: dist.all_reduce(x.add_(by)), amount, communicator=group)
    executable = g.compile()
    for call in range(4):
        x.zero_()
        executable.set(amount, 1 + RANK * call)
        executable.run(timeout=20)
        assert x == 7 * (2 + call)
    return executable


def a_weight_that_only_the_cache_holds(group):
    weight = torch.ones((), device="cuda")
    assert kt.fori_loop(0, 3, lambda _, x: add_up(x * weight), weight.clone(), group=group) == 8
    return weakref.ref(weight)


def in_step():
    with kt.ProcessGroup(timeout=60) as group:
        training(group)
        recording_again_on_one_rank(group)
        still_open = a_graph_with_a_parameter(group)
        weight = a_weight_that_only_the_cache_holds(group)
        gc.collect()
        assert weight() is not None
    gc.collect()
    assert weight() is None and not dist.is_initialized()
    with pytest.raises(kg.InputError):
        still_open.run()


def dies():
    def count(trips):
        return kt.fori_loop(0, trips, lambda _, x: add_up(x), zero, group=group)

    zero = torch.zeros((), device="cuda")
    dist.barrier()
    with pytest.raises(kg.CancelledError, match="aborted"), kt.ProcessGroup(timeout=4) as group:
        count(1)
        if RANK == 1:
            print("passed", flush=True)
            threading.Timer(0.3, os._exit, [0]).start()
        start = time.monotonic()
        count(1 << 30)
    assert time.monotonic() - start < 9


faulthandler.dump_traceback_later(80, exit=True)
warnings.simplefilter("error", kg.GraphWarning)
# Over a socket, NCCL has a host node.
warnings.filterwarnings("ignore", ".*the host drives")
example.join_ranks()
globals()[sys.argv[1]]()
print("passed")
