"""What a Python program does to the stand-ins for the driver and the frameworks.

Usage: scenes.py SCENE. The tests know a line by the name of its function.
"""

import ctypes
import os
import signal
import sys
import threading
import time
import types
from ctypes import byref, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0)
stream = c_void_p()
cuda.cuStreamCreate(byref(stream), 1)
HostFunction = ctypes.CFUNCTYPE(None, c_void_p)


def allocate(size):
    address = c_void_p()
    cuda.cuMemAlloc_v2(byref(address), size)
    return address.value


def capture(work):
    graph, executable = c_void_p(), c_void_p()
    cuda.cuStreamBeginCapture_v2(stream, 2)
    work()
    cuda.cuStreamEndCapture(stream, byref(graph))
    cuda.cuGraphInstantiateWithFlags(byref(executable), graph, 0)
    return executable


def clear(address):
    cuda.cuMemsetD32Async(c_void_p(address), 0, 1, stream)


def replay(executable):
    # Enough for the recorder to stop watching launches.
    for _ in range(100):
        cuda.cuGraphLaunch(executable, stream)


def update(frees_early):
    executable = capture(lambda: clear(allocate(4)))
    for step in range(600):
        graph, address = c_void_p(), allocate(4)
        cuda.cuStreamBeginCapture_v2(stream, 2)
        clear(address)
        cuda.cuStreamEndCapture(stream, byref(graph))
        cuda.cuGraphExecUpdate_v2(executable, graph, None)
        cuda.cuGraphDestroy(graph)
        if frees_early and step > 500:
            cuda.cuMemFree_v2(c_void_p(address))
        cuda.cuGraphLaunch(executable, stream)
        if not frees_early:
            cuda.cuMemFree_v2(c_void_p(address))


def update_with_new_memory():
    update(False)


def update_with_freed_memory():
    update(True)


def nvtx_push(name):
    """Does what NVTX's header does to find a tool's function."""
    slots = (c_void_p * 16)()
    table = (c_void_p * 16)(*(ctypes.addressof(slots) + 8 * at for at in range(16)))

    @ctypes.CFUNCTYPE(
        ctypes.c_int,
        ctypes.c_int,
        ctypes.POINTER(c_void_p),
        ctypes.POINTER(ctypes.c_uint),
    )
    def table_of(module, out, size):
        out[0], size[0] = ctypes.addressof(table), 15
        return module == 1

    callbacks = (c_void_p * 2)(16, ctypes.cast(table_of, c_void_p))
    export = ctypes.CFUNCTYPE(c_void_p, ctypes.c_uint)(
        lambda _: ctypes.addressof(callbacks)
    )
    ctypes.CDLL(os.environ["NVTX_INJECTION64_PATH"]).InitializeInjectionNvtx2(export)
    ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(slots[9])(name)


def replay_in_a_range():
    nvtx_push(b"a <range>")
    replay(capture(lambda: clear(allocate(4))))


def replay_and_abort():
    replay_in_a_range()
    time.sleep(0.5)
    os.abort()


def replay_and_interrupt():
    replay_in_a_range()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    time.sleep(0.5)
    os.kill(os.getppid(), signal.SIGINT)
    time.sleep(60)


def replay_a_million_times():
    executable = capture(lambda: clear(allocate(4)))
    for _ in range(10_000):
        replay(executable)
    os.system(f"grep VmHWM /proc/{os.getpid()}/status /proc/{os.getppid()}/status")


class PyTorch:
    def __init__(self):
        # ctypes would bind every symbol at once.
        libc = ctypes.CDLL(None)
        libc.dlopen.restype = c_void_p
        handle = libc.dlopen(os.environb[b"ALLOCATOR"], os.RTLD_LAZY)
        self.library = ctypes.CDLL("", handle=handle)
        self.first = allocate(4096)
        self.take(self.first)

    def take(self, address):
        self.library.report(c_void_p(address), ctypes.c_long(512))

    def release(self, address):
        self.library.report(c_void_p(address), ctypes.c_long(-512))


class CuPy:
    def __init__(self):
        hooks = self.hooks = []

        class MemoryHook:
            def __enter__(self):
                hooks.append(self)

        sys.modules["cupy.cuda.memory_hook"] = types.SimpleNamespace(
            MemoryHook=MemoryHook
        )
        ctypes.CDLL("./cupy/cuda/memory.so")
        self.first = allocate(512)

    def take(self, address):
        self.hooks[0].malloc_postprocess(size=4, mem_size=512, mem_ptr=address)

    def release(self, address):
        self.hooks[0].free_preprocess(mem_size=512, mem_ptr=address)


def input_released(pool):
    executable = capture(lambda: clear(pool.first + 8))
    replay(executable)
    pool.release(pool.first)
    replay(executable)


def input_given_to_another(pool):
    executable = capture(lambda: clear(pool.first))
    pool.release(pool.first)
    pool.take(pool.first)
    replay(executable)


def neighbour_released(pool):
    pool.take(pool.first + 512)
    executable = capture(lambda: clear(pool.first))
    pool.release(pool.first + 512)
    replay(executable)
    pool.release(pool.first)


def intermediate_released(pool):
    address = allocate(512)
    executable = capture(
        lambda: (pool.take(address), clear(address), pool.release(address))
    )
    replay(executable)
    return address, executable


def intermediate_given_to_another(pool):
    address, executable = intermediate_released(pool)
    pool.take(address)
    replay(executable)


def output_of_another_graph_released(pool):
    address = allocate(512)
    first = capture(lambda: (pool.take(address), clear(address)))
    second = capture(lambda: clear(address))
    pool.release(address)
    replay(first)
    replay(second)


def input_released_by_inductor(pool):
    exec(compile("input_released(pool)", "torch/_inductor/cudagraph_trees.py", "exec"))


def profiler_still_told(pool):
    pool.take(pool.first + 512)
    pool.take(pool.first + 1024)
    pool.release(pool.first)
    assert ctypes.c_long.in_dll(pool.library, "profiled_bytes").value == 1024


def unknown_call():
    cuda.cuGraphOfALaterVersion()


def call_in_a_host_function_of_the_second_version():
    function = HostFunction(lambda _: cuda.cuCtxSynchronize())
    cuda.cuLaunchHostFunc_v2(stream, function, None, 0)
    cuda.cuStreamSynchronize(stream)


def wait_for_python(binding):
    function = HostFunction(lambda _: time.sleep(0.3))
    cuda.cuLaunchHostFunc_v2(stream, function, None, 0)
    binding.cuStreamSynchronize(stream)


def wait_with_the_gil():
    wait_for_python(ctypes.PyDLL("libcuda.so.1"))


def wait_without_the_gil():
    wait_for_python(cuda)


def idle(blocked):
    signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    threading.Event().wait()


def close_a_communicator(captured=True):
    nccl, buffer = ctypes.CDLL("libnccl.so"), allocate(4)
    for blocked in [], signal.valid_signals():
        threading.Thread(target=idle, args=[blocked], daemon=True).start()
    for _ in range(2):
        capture(
            lambda: nccl.ncclAllReduce(c_void_p(buffer), stream)
            if captured
            else clear(buffer)
        )
    nccl.ncclCommDestroy()


def close_a_communicator_that_no_graph_holds():
    close_a_communicator(captured=False)


globals()[sys.argv[1]](*(globals()[framework]() for framework in sys.argv[2:]))
