"""Threads, signals, the collector and the interpreter's exit."""

import gc
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import kerngraph as kg


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, which its children inherit."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def endless(device, step=None):
    x, g = device.zeros(1, "int32"), kg.Graph(device)
    with g.while_(x == 0):
        g.fill(x, 0)
        if step:
            g.host(step)
    return g.compile()


def has_device_loops(gpu):
    return gpu.driver_version >= (12, 4)


def start(gpu, run, stream=None):
    """Launches an endless run, and returns what waits for it."""
    if has_device_loops(gpu):
        launched = run.launch(stream=stream)
        assert not launched.poll()
        return lambda: launched.wait(20)
    # The host drives the loop, so the launch does not return.
    launching = ThreadPoolExecutor(1).submit(run.launch, stream=stream)
    time.sleep(0.1)
    assert not launching.done()
    return lambda: launching.result(20)


def keep_cancelling(run, until):
    while not until.wait(0.01):
        run.cancel()


def test_a_timeout_stops_a_run(device):
    run = endless(device)
    for _ in range(2):
        with pytest.raises(kg.CancelledError, match="time limit"):
            run.run(timeout=0.01)


def test_another_thread_runs_python_meanwhile_and_can_cancel(device):
    run, ended = endless(device), threading.Event()
    threading.Thread(target=keep_cancelling, args=(run, ended)).start()
    try:
        with pytest.raises(kg.CancelledError, match="was cancelled"):
            run.run(timeout=20)
    finally:
        ended.set()


@pytest.mark.parametrize("cap", [None, (11, 4)])
@pytest.mark.parametrize("wait", [kg.Executable.run, lambda run: run.launch().wait()])
def test_ctrl_c_stops_a_run(device, cap, wait):
    device = (kg.Device.reference if device.is_reference else kg.Device.cuda)(driver_cap=cap)
    run = endless(device)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        wait(run)
    with pytest.raises(kg.CancelledError):
        run.run(timeout=0.001)


def test_a_signal_whose_handler_does_not_raise_leaves_the_run_alone(device):
    run, handled = endless(device), []
    before = signal.signal(signal.SIGUSR1, lambda *_: handled.append(time.monotonic()))
    threading.Timer(0.02, signal.raise_signal, [signal.SIGUSR1]).start()
    with pytest.raises(kg.CancelledError, match="time limit"):
        run.run(timeout=0.3)
    signal.signal(signal.SIGUSR1, before)
    assert len(handled) == 1


@pytest.mark.parametrize("call", ["run", "close", "numpy"])
def test_a_step_that_reaches_for_its_own_run_gets_an_error(device, call):
    x, g = device.zeros(1, "int32"), kg.Graph(device)
    g.fill(x, 1)
    g.host(lambda: getattr(x if call == "numpy" else run, call)())
    run = g.compile()
    with pytest.raises(kg.BusyError):
        run.run()


def test_a_cycle_through_a_step_is_collected(device):
    class Solver:
        def __init__(self):
            self.graph, self.calls = kg.Graph(device), 0
            self.graph.host(self.count)
            self.run = self.graph.compile()

        def count(self):
            self.calls += 1

    solver = Solver()
    del solver.graph
    gc.collect()
    solver.run.run()
    assert solver.calls == 1
    alive = weakref.ref(solver)
    del solver
    gc.collect()
    assert alive() is None


def test_dropping_an_executable_delivers_what_it_has_emitted(device):
    g, seen = kg.Graph(device), []
    with g.repeat(50):
        g.emit(lambda index: seen.append(index.item()), g.trip_index())
    g.compile().launch()
    assert seen == list(range(50))


def test_a_failure_that_nobody_waited_for_is_raised_at_the_close(device):
    g = kg.Graph(device)
    g.emit(lambda x: 1 / x.item(), device.zeros(1, "int32"))
    with pytest.raises(ZeroDivisionError), g.compile() as run:
        run.launch()


@pytest.mark.gpu
def test_freeing_memory_under_an_endless_run_does_not_hold_the_gil(gpu):
    buffer, run, ended = gpu.zeros(1 << 26, "int8"), endless(gpu), threading.Event()
    wait = start(gpu, run, stream := gpu.stream())
    threading.Thread(target=keep_cancelling, args=(run, ended)).start()
    del buffer
    with pytest.raises(kg.CancelledError):
        wait()
    ended.set()
    stream.synchronize()


@pytest.mark.gpu
def test_a_second_ctrl_c_stops_the_run_that_is_in_the_way(gpu):
    first, second = endless(gpu), endless(gpu)
    # A loop that the host drives is in nobody's way, so there the first Ctrl-C is enough.
    wait, in_the_way = start(gpu, first), has_device_loops(gpu)
    for delay in (0.05, 0.25) if in_the_way else (0.05,):
        threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        second.run()
    if not in_the_way:
        first.cancel()
    with pytest.raises(kg.CancelledError, match="was cancelled"):
        wait()


def test_a_forked_child_and_then_the_interpreter_exit_under_endless_runs(script):
    done = script("""
        def again(run):
            while True:
                run.run()

        calling = kg.Graph(device)
        with calling.while_(kg.on_host(lambda: True)):
            calling.host(lambda: time.sleep(0.001))
        runs = [endless.compile(), calling.compile()]
        for run in runs:
            threading.Thread(target=again, args=[run], daemon=True).start()
        time.sleep(0.1)
        if not os.fork():
            sys.exit(4)
        time.sleep(0.1)
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]) + threading.active_count())
    """)
    assert (done.returncode, done.stderr) == (4 + 3, "")


def test_ctrl_c_ends_a_program_whose_run_nobody_waits_for(script):
    done = script("""
        run = endless.compile()
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        launched = run.launch()
        time.sleep(30)
    """)
    assert done.returncode == -signal.SIGINT and done.stderr.endswith("KeyboardInterrupt\n")
