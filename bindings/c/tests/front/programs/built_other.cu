// Built several times, as further source files of built.cu. Each has a `static` kernel of one name.
#include <cuda_runtime.h>

static __global__ void add(int* x) { x[blockIdx.x] += AMOUNT; }
#ifdef ALONE
__global__ void ALONE() {}
#endif

void (*KERNEL())(int*) { return add; }
