"""Hangs outside CUDA, marked like the cases of cases.h. Usage: hangs.py faulty|fixed CASE."""

import ctypes
import os
import sys
import time


def communicator_closed_first(fixed: bool) -> None:
    import cupy
    from cuda.pathfinder import load_nvidia_dynamic_lib

    # One rank sends to itself.
    os.environ.update(
        NCCL_SOCKET_IFNAME="lo",
        NCCL_IB_DISABLE="1",
        NCCL_RAS_ENABLE="0",
        NCCL_NET_PLUGIN="none",
    )
    nccl, communicator = (
        ctypes.CDLL(load_nvidia_dynamic_lib("nccl").abs_path),
        ctypes.c_void_p(),
    )
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = cupy.ones(256, cupy.int8), cupy.zeros(256, cupy.int8)
        assert nccl.ncclCommInitAll(ctypes.byref(communicator), 1, None) == 0

        def shift() -> None:
            rest = ctypes.c_size_t(256), 0, 0, communicator, ctypes.c_void_p(stream.ptr)
            nccl.ncclGroupStart()
            for call, array in zip((nccl.ncclSend, nccl.ncclRecv), arrays, strict=True):
                call(ctypes.c_void_p(array.data.ptr), *rest)
            assert nccl.ncclGroupEnd() == 0

        shift()
        stream.synchronize()
        stream.begin_capture()
        shift()
        graph = stream.end_capture()
        graph.launch()
        stream.synchronize()
    if fixed:
        del graph
    nccl.ncclCommDestroy(communicator)  # note[communicator-in-use]


def host_function_needs_the_gil(fixed: bool) -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuStreamCreate(ctypes.byref(stream), 1)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: time.sleep(1))
    cuda.cuLaunchHostFunc(stream, function, None)
    binding = cuda if fixed else ctypes.PyDLL("libcuda.so.1")
    binding.cuStreamSynchronize(stream)  # error[host-function-deadlock]


if __name__ == "__main__":
    globals()[sys.argv[2]](sys.argv[1] == "fixed")
