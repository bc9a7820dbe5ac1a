// Faults that give a wrong result or use up memory, with no error from CUDA.
#include "driver_cases.cuh"

extern "C" __global__ void doubled(const int* in, int* out) { *out = 2 * *in; }
extern "C" __global__ void zero(int* out) { *out = 0; }

CASE(kernel_on_another_stream) {
  CUstream stream = new_stream(), other = new_stream();
  CUdeviceptr value = new_int();
  begin(stream);
  LAUNCH(plus_one, 1, 0, stream, &value, &value);
  LAUNCH(doubled, 1, 0, fixed ? stream : other, &value, &value);  // note[work-left-out]
  run(instantiate(end(stream)), stream);
}

// Neither twin has a fault.
CASE(last_graph_runs_while_the_next_is_captured) {
  CUstream stream = new_stream(), other = new_stream();
  CUdeviceptr value = new_int();
  CUgraphExec last = nullptr;
  for (int trip = 0; trip < 2; trip++) {
    begin(stream);
    LAUNCH(plus_one, 1, 0, stream, &value, &value);
    if (last) OK(cuGraphLaunch(last, other));
    last = instantiate(end(stream));
  }
  OK(cuStreamSynchronize(other));
}

#define ADD_NODE(name, shared_bytes, graph, last, ...)                                             \
  do {                                                                                             \
    void* arguments_[] = {__VA_ARGS__};                                                            \
    CUDA_KERNEL_NODE_PARAMS params_ = {kernel(#name), 1, 1, 1, 1, 1, 1, shared_bytes, arguments_}; \
    CUgraphNode before_ = last;                                                                    \
    OK(cuGraphAddKernelNode(&last, graph, before_ ? &before_ : nullptr, before_ != nullptr, &params_)); \
  } while (0)

CASE(kernel_never_added) {
  CUstream stream = new_stream();
  CUdeviceptr a = new_int(), b = new_int(), c = new_int(), d = new_int();
  CUgraph graph;
  CUgraphNode last = nullptr;
  OK(cuGraphCreate(&graph, 0));
  ADD_NODE(plus_one, 0, graph, last, &a, &b);  // related
  if (fixed) ADD_NODE(doubled, 0, graph, last, &b, &c);
  LAUNCH(doubled, 1, 0, stream, &b, &c);  // note[work-left-out]
  LAUNCH(zero, 1, 0, stream, &d);
  ADD_NODE(plus_one, 0, graph, last, &c, &d);  // related
  run(instantiate(graph), stream);
}

extern "C" __global__ void mask(unsigned long long offset, int* bits) { *bits = offset * 0x9e3779b97f4a7c15 >> 40; }

CASE(offset_frozen) {
  CUstream stream = new_stream();
  CUdeviceptr bits = new_int();
  unsigned long long offset = 0;
  auto dropout = [&] {
    offset += 4;
    LAUNCH(mask, 1, 0, stream, &offset, &bits);  // note[value-frozen]
  };
  auto captured = [&] { return begin(stream), dropout(), end(stream); };
  for (int trip = 0; trip < 3; trip++) dropout();
  CUgraphExec exec = instantiate(captured());
  CUgraphExecUpdateResultInfo info;
  for (int trip = 0; trip < 3; trip++) {
    run(exec, stream);
    if (fixed) OK(cuGraphExecUpdate(exec, captured(), &info));
  }
}

extern "C" __global__ void attend(int* out) { out[0] = gridDim.x; }

CASE(grid_frozen) {
  CUstream stream = new_stream();
  CUdeviceptr out = new_int();
  for (int length = 1; length <= 4; length++) {
    if (length == 4) begin(stream);
    LAUNCH(attend, fixed ? 64 : length, 0, stream, &out);  // note[value-frozen]
  }
  run(instantiate(end(stream)), stream, 3);
}

extern "C" __global__ void layer(int index, int* out) { *out = index; }

// Neither twin has a fault.
CASE(arguments_that_repeat_in_each_step) {
  CUstream stream = new_stream();
  for (int trip = 0; trip < 3; trip++) {
    CUdeviceptr out[5];
    for (CUdeviceptr& each : out) each = new_int();
    if (trip == 2) begin(stream);
    for (int at : {4, 0, 1, 2, 3}) LAUNCH(layer, 1, 0, stream, &at, &out[(at + 1) % 5]);
  }
  run(instantiate(end(stream)), stream, 3);
}

extern "C" __global__ void staged(int* out) {
  extern __shared__ int tile[];
  *out = tile[255];
}

// The graph is not launched, since the faulty one would end the context.
CASE(shared_memory_left_out) {
  CUdeviceptr out = new_int();
  LAUNCH(staged, 1, 1024, nullptr, &out);
  CUgraph graph;
  CUgraphNode last = nullptr;
  OK(cuGraphCreate(&graph, 0));
  ADD_NODE(staged, fixed ? 1024u : 0u, graph, last, &out);  // note[launch-setting-lost]
  instantiate(graph);
}

static CUgraph in_clusters(CUstream stream, CUdeviceptr out, unsigned size) {
  CUlaunchAttribute attribute = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  attribute.value.clusterDim = {size, 1, 1};
  CUlaunchConfig config = {8, 1, 1, 1, 1, 1, 0, stream, &attribute, size > 0};
  void* arguments[] = {&out};
  begin(stream);
  OK(cuLaunchKernelEx(&config, kernel("zero"), arguments, nullptr));  // related
  return end(stream);
}

CASE(update_to_another_cluster_size) {
  CUstream stream = new_stream();
  CUdeviceptr out = new_int();
  CUgraphExec exec = instantiate(in_clusters(stream, out, 2));
  CUgraphExecUpdateResultInfo info;
  OK(cuGraphExecUpdate(exec, in_clusters(stream, out, fixed ? 2 : 4), &info));  // error[launch-setting-lost]
  OK(cuGraphExecUpdate(exec, in_clusters(stream, out, 2), &info));
  OK(cuGraphExecUpdate(exec, in_clusters(stream, out, fixed ? 2 : 0), &info));  // note[launch-setting-lost]
}

// A branch reads scratch memory, whose address the first stream goes on to use again.
#define WITH_SCRATCH(...)                                     \
  CUstream stream = new_stream(), side = new_stream();        \
  CUevent fork = new_event(), join = new_event();             \
  CUdeviceptr out = new_int(), scratch, next;                 \
  begin(stream);                                              \
  OK(cuMemAllocAsync(&scratch, 1 << 22, stream));             \
  OK(cuEventRecord(fork, stream));                            \
  OK(cuStreamWaitEvent(side, fork, 0));                       \
  __VA_ARGS__;                                                \
  OK(cuEventRecord(join, side));                              \
  if (fixed) OK(cuStreamWaitEvent(stream, join, 0));          \
  OK(cuMemFreeAsync(scratch, stream));                        \
  OK(cuMemAllocAsync(&next, 1 << 22, stream));                \
  LAUNCH(zero, 1, 0, stream, &next);                          \
  OK(cuStreamWaitEvent(stream, join, 0));                     \
  OK(cuMemFreeAsync(next, stream));                           \
  instantiate(end(stream))

CASE(free_beside_a_copy) {
  WITH_SCRATCH(OK(cuMemcpyDtoDAsync(out, scratch, 4, side)));  // error[free-not-ordered]
}

CASE(free_beside_a_kernel) {
  WITH_SCRATCH(LAUNCH(plus_one, 1, 0, side, &scratch, &out));  // note[free-not-ordered]
}

CASE_ALONE(workspace_for_each_capture) {
  CUstream stream = new_stream();
  for (int trip = 0; trip < 20; trip++) {
    CUdeviceptr workspace;
    OK(cuMemAlloc(&workspace, 1 << 20));  // note[memory-grows]
    begin(stream);
    LAUNCH(zero, 1, 0, stream, &workspace);
    CUgraphExec exec = instantiate(end(stream));
    run(exec, stream);
    OK(cuGraphExecDestroy(exec));
    if (fixed) OK(cuMemFree(workspace));
  }
}

// Neither twin has a fault.
CASE(memory_of_graphs_that_are_kept) {
  CUstream stream = new_stream();
  for (int trip = 0; trip < 40; trip++) {
    CUdeviceptr workspace;
    OK(cuMemAlloc(&workspace, 1 << 20));
    begin(stream);
    LAUNCH(zero, 1, 0, stream, &workspace);
    instantiate(end(stream));
  }
}
