// What the cases that use only the driver API share. They run on a GPU, and on a stand-in for the
// driver. Their kernels are loaded from `app.ptx`, which is the same source compiled with -ptx.
#pragma once
#include <cuda.h>

#include "cases.h"

extern "C" __global__ void plus_one(const int* in, int* out) { *out = *in + 1; }

static CUcontext context;
static CUmodule module;

static void start_cuda() {
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  OK(cuModuleLoad(&module, "app.ptx"));
}

static void clear_error() {}

inline CUfunction kernel(const char* name) {
  CUfunction function;
  OK(cuModuleGetFunction(&function, module, name));
  return function;
}

// A macro, so that the line to blame is the case's own.
#define LAUNCH(name, blocks, shared_bytes, stream, ...)                                          \
  do {                                                                                           \
    void* arguments_[] = {__VA_ARGS__};                                                          \
    OK(cuLaunchKernel(kernel(#name), blocks, 1, 1, 1, 1, 1, shared_bytes, stream, arguments_, nullptr)); \
  } while (0)

inline CUstream new_stream() {
  CUstream stream;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

inline CUevent new_event() {
  CUevent event;
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  return event;
}

inline CUdeviceptr new_int() {
  CUdeviceptr value;
  OK(cuMemAlloc(&value, sizeof(int)));
  return value;
}

inline void begin(CUstream stream) { OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED)); }

inline CUgraph end(CUstream stream) {
  CUgraph graph;
  OK(cuStreamEndCapture(stream, &graph));
  return graph;
}

inline CUgraphExec instantiate(CUgraph graph) {
  CUgraphExec exec;
  OK(cuGraphInstantiate(&exec, graph, 0));
  return exec;
}

inline void run(CUgraphExec exec, CUstream stream, int times = 1) {
  while (times--) OK(cuGraphLaunch(exec, stream));
  OK(cuStreamSynchronize(stream));
}
