// An enabler as the end of a user's kernel of one thread. It is never launched: its body is appended
// to the variant's.
#include "enable.cuh"

extern "C" __global__ void kg_enabling_epilogue(Guard guard, Nodes* nodes) { enable<1>(guard, nodes, 0); }
