"""Communicators, and two ranks that share one GPU and talk over the loopback interface."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import kerngraph as kg

LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "=lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_RAS_ENABLE": "0",
}


@pytest.mark.gpu
@pytest.mark.parametrize("case", ["in_step", "dies"])
def test_two_ranks_under_torchrun(case):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
    rank = ["sh", "-c", 'NCCL_HOSTID=host$RANK exec "$@"', "sh", sys.executable]
    done = subprocess.run(
        [*torchrun, *rank, Path(__file__).with_name("rank.py"), case],
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stdout.count("passed")) == (0, 2), done.stdout + done.stderr


def endless_graph(device, communicator):
    x, g = device.zeros(1, "int32"), kg.Graph(device)
    with g.while_(x == 0):
        g.capture(lambda x: None, kg.update(x), communicator=communicator)
    return g


def test_closing_a_communicator_closes_its_executables_first(reference):
    endings = []

    def destroy():
        with pytest.raises(kg.InputError, match="closed"):
            executable.plan()
        endings.append("destroy")

    with kg.Communicator(destroy, lambda: endings.append("abort")) as communicator:
        g = endless_graph(reference, communicator)
        executable = g.compile()
    communicator.close()
    communicator.abort()
    assert endings == ["destroy"]
    with pytest.raises(kg.InputError, match="has been closed"):
        g.compile()


def test_a_time_limit_aborts_the_communicator_on_another_thread(reference):
    threads = []
    with kg.Communicator(pytest.fail, lambda: threads.append(threading.get_ident())) as owner:
        executable = endless_graph(reference, owner).compile()
        with pytest.raises(kg.CancelledError, match="communicator has been aborted"):
            executable.run(timeout=0.01)
        with pytest.raises(kg.InputError, match="has been aborted"):
            executable.run()
    assert len(threads) == 1 and threads != [threading.get_ident()]


def test_an_exception_aborts_the_communicator():
    aborted = threading.Event()
    with pytest.raises(KeyError), kg.Communicator(pytest.fail, aborted.set):
        raise KeyError
    assert aborted.is_set()
