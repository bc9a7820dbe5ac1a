// A stand-in for NCCL, whose communicator is never free to be destroyed.
#include <cuda.h>
#include <unistd.h>

extern "C" void ncclAllReduce(CUdeviceptr buffer, CUstream stream) { cuMemsetD32Async(buffer, 0, 1, stream); }

extern "C" void ncclCommDestroy() {
  for (;;) usleep(1000);
}
