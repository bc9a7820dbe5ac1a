// What the cases that use the runtime API share.
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>

#include "cases.h"

static void start_cuda() { OK(cudaFree(nullptr)); }
static void clear_error() { cudaGetLastError(); }

__global__ void add_one(int* value) { ++*value; }

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline int* new_ints(int count = 1) {
  int* values;
  OK(cudaMalloc(&values, count * sizeof(int)));
  return values;
}

inline void begin(cudaStream_t stream) { OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal)); }

inline cudaGraph_t end(cudaStream_t stream) {
  cudaGraph_t graph;
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

inline cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t exec;
  OK(cudaGraphInstantiate(&exec, graph, 0));
  return exec;
}

inline void run(cudaGraphExec_t exec, cudaStream_t stream) {
  OK(cudaGraphLaunch(exec, stream));
  OK(cudaStreamSynchronize(stream));
}
