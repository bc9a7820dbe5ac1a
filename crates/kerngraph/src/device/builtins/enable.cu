// An enabler as a kernel of its own.
#include "enable.cuh"

extern "C" __global__ void kg_enable(Guard guard, Nodes* nodes) { enable<64>(guard, nodes, threadIdx.x); }
