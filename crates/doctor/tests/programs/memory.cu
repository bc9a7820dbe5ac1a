// Graphs that refer to memory they should not, updates that fail, and leaks.
#include "cases.cuh"

struct Span {
  long count;
  int* values;
};
// Neither touches its memory, so that the context survives the faults.
__global__ void takes_pointer(int, int*) {}
__global__ void takes_struct(Span) {}

const int MANY = 1 << 22;

CASE(kernel_argument_freed) {
  cudaStream_t stream = new_stream();
  int* values;
  OK(cudaMalloc(&values, 4 * MANY));  // related
  begin(stream);
  takes_pointer<<<1, 1, 0, stream>>>(0, values + 8);  // related
  cudaGraphExec_t exec = instantiate(end(stream));
  // Enough for the recorder to stop watching launches.
  for (int trip = 0; trip < 100; trip++) run(exec, stream);
  if (!fixed) OK(cudaFree(values));  // related
  for (int trip = 0; trip < 3; trip++) OK(cudaGraphLaunch(exec, stream));  // error[freed-memory]
  OK(cudaStreamSynchronize(stream));
}

CASE(struct_member_freed) {
  cudaStream_t stream = new_stream();
  Span span = {MANY, new_ints(MANY)};
  begin(stream);
  takes_struct<<<1, 1, 0, stream>>>(span);  // related
  cudaGraph_t graph = end(stream);
  if (!fixed) OK(cudaFree(span.values));  // related
  OK(cudaGraphLaunch(instantiate(graph), stream));  // warning[freed-memory]
  OK(cudaStreamSynchronize(stream));
}

CASE(argument_freed_before_the_capture) {
  cudaStream_t stream = new_stream();
  int* values = new_ints(MANY);
  if (!fixed) OK(cudaFree(values));  // related
  begin(stream);
  takes_pointer<<<1, 1, 0, stream>>>(0, values);  // related
  OK(cudaGraphLaunch(instantiate(end(stream)), stream));  // error[freed-memory]
  OK(cudaStreamSynchronize(stream));
}

CASE(node_not_pointed_at_the_new_buffer) {
  cudaStream_t stream = new_stream();
  int zero = 0, *old = new_ints(MANY), *next = new_ints(MANY), *values = old;
  void* arguments[] = {&zero, &values};
  cudaKernelNodeParams params = {(void*)takes_pointer, dim3(1), dim3(1), 0, arguments};
  cudaGraph_t graph;
  cudaGraphNode_t node;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &params));  // related
  cudaGraphExec_t exec = instantiate(graph);
  OK(cudaFree(old));  // related
  values = next;
  OK(fixed ? cudaGraphExecKernelNodeSetParams(exec, node, &params) : cudaGraphKernelNodeSetParams(node, &params));
  OK(cudaGraphLaunch(exec, stream));  // error[freed-memory]
  OK(cudaStreamSynchronize(stream));
}

CASE(copy_from_pageable_memory) {
  cudaStream_t stream = new_stream();
  static int pageable;
  int *value = new_ints(), *host = &pageable;
  if (fixed) OK(cudaMallocHost(&host, 4));
  begin(stream);
  OK(cudaMemcpyAsync(value, host, 4, cudaMemcpyHostToDevice, stream));  // related
  OK(cudaGraphLaunch(instantiate(end(stream)), stream));  // note[pageable-copy]
  OK(cudaStreamSynchronize(stream));
}

CASE(copy_of_either_kind_from_pageable_memory) {
  cudaStream_t stream = new_stream();
  static int pageable;
  int *value = new_ints(), *own;
  begin(stream);
  OK(cudaMallocAsync(&own, 4, stream));
  OK(cudaMemcpyAsync(value, own, 4, cudaMemcpyDeviceToDevice, stream));
  OK(cudaMemcpyAsync(value, fixed ? own : &pageable, 4, cudaMemcpyDefault, stream));  // related
  OK(cudaFreeAsync(own, stream));
  OK(cudaGraphLaunch(instantiate(end(stream)), stream));  // note[pageable-copy]
  OK(cudaStreamSynchronize(stream));
}

CASE(update_with_one_more_node) {
  cudaStream_t stream = new_stream();
  int* value = new_ints();
  begin(stream);
  add_one<<<1, 1, 0, stream>>>(value);
  cudaGraphExec_t exec = instantiate(end(stream));
  begin(stream);
  add_one<<<2, 1, 0, stream>>>(value);
  if (!fixed) takes_pointer<<<1, 1, 0, stream>>>(0, value);  // related
  cudaGraphExecUpdateResultInfo info;
  OK_IF_FIXED(cudaGraphExecUpdate(exec, end(stream), &info));  // error[update-refused]
}

CASE(update_with_another_kind_of_node) {
  cudaStream_t stream = new_stream();
  int* value = new_ints();
  begin(stream);
  add_one<<<1, 1, 0, stream>>>(value);
  add_one<<<1, 1, 0, stream>>>(value);  // related
  cudaGraphExec_t exec = instantiate(end(stream));
  begin(stream);
  add_one<<<1, 1, 0, stream>>>(value);
  if (fixed) takes_pointer<<<1, 1, 0, stream>>>(0, value);
  if (!fixed) OK(cudaMemsetAsync(value, 0, 4, stream));  // related
  cudaGraphExecUpdateResultInfo info;
  OK_IF_FIXED(cudaGraphExecUpdate(exec, end(stream), &info));  // error[update-refused]
}

CASE(update_with_other_edges) {
  cudaGraph_t graphs[2];
  cudaMemsetParams params = {new_ints(), 0, 0, 4, 1, 1};
  for (int at = 0; at < 2; at++) {
    cudaGraphNode_t nodes[3];
    OK(cudaGraphCreate(&graphs[at], 0));
    OK(cudaGraphAddMemsetNode(&nodes[0], graphs[at], nullptr, 0, &params));
    OK(cudaGraphAddMemsetNode(&nodes[1], graphs[at], nodes, 1, &params));
    OK(cudaGraphAddMemsetNode(&nodes[2], graphs[at], nodes + (fixed ? 0 : at), 1, &params));  // related
  }
  cudaGraphExecUpdateResultInfo info;
  OK_IF_FIXED(cudaGraphExecUpdate(instantiate(graphs[0]), graphs[1], &info));  // error[update-refused]
}

CASE(update_to_a_cooperative_kernel) {
  cudaStream_t stream = new_stream();
  int* value = new_ints();
  void* arguments[] = {&value};
  begin(stream);
  add_one<<<1, 1, 0, stream>>>(value);  // related
  cudaGraphExec_t exec = instantiate(end(stream));
  begin(stream);
  if (fixed) add_one<<<2, 1, 0, stream>>>(value);
  if (!fixed) OK(cudaLaunchCooperativeKernel((void*)add_one, 2, 1, arguments, 0, stream));  // related
  cudaGraphExecUpdateResultInfo info;
  OK_IF_FIXED(cudaGraphExecUpdate(exec, end(stream), &info));  // error[update-refused]
}

CASE(allocation_never_freed) {
  cudaStream_t stream = new_stream();
  int* value;
  begin(stream);
  OK(cudaMallocAsync(&value, 4096, stream));  // warning[allocation-not-freed]
  add_one<<<1, 1, 0, stream>>>(value);
  OK(cudaGraphLaunch(instantiate(end(stream)), stream));  // related
  if (fixed) OK(cudaFreeAsync(value, stream));
  OK(cudaStreamSynchronize(stream));
}

CASE(launched_again_before_freeing) {
  cudaStream_t stream = new_stream();
  int* value;
  begin(stream);
  OK(cudaMallocAsync(&value, 4096, stream));  // error[allocation-not-freed]
  add_one<<<1, 1, 0, stream>>>(value);
  if (fixed) OK(cudaFreeAsync(value, stream));
  cudaGraphExec_t exec = instantiate(end(stream));
  run(exec, stream);
  OK_IF_FIXED(cudaGraphLaunch(exec, stream));  // related
  OK(cudaStreamSynchronize(stream));
}

CASE(executables_pile_up) {
  cudaStream_t stream = new_stream();
  int* value = new_ints();
  begin(stream);
  add_one<<<1, 1, 0, stream>>>(value);
  cudaGraph_t graph = end(stream);
  for (int trip = 0; trip < 32; trip++) {
    cudaGraphExec_t exec;
    OK(cudaGraphInstantiate(&exec, graph, 0));  // warning[executables-pile-up]
    OK(cudaGraphLaunch(exec, stream));
    if (fixed) OK(cudaGraphExecDestroy(exec));
  }
  OK(cudaStreamSynchronize(stream));
}

// Neither twin has a fault.
CASE(cache_of_executables) {
  cudaStream_t stream = new_stream();
  int* value = new_ints();
  begin(stream);
  add_one<<<1, 1, 0, stream>>>(value);
  cudaGraph_t graph = end(stream);
  cudaGraphExec_t cache[32];
  for (cudaGraphExec_t& exec : cache) run(exec = instantiate(graph), stream);
  run(cache[3], stream);
}

CASE(two_executables_of_a_graph_that_allocates) {
  cudaStream_t stream = new_stream();
  int* value;
  begin(stream);
  OK(cudaMallocAsync(&value, 4, stream));
  OK(cudaFreeAsync(value, stream));
  cudaGraph_t graph = end(stream);
  cudaGraphExec_t exec = instantiate(graph);
  if (fixed) OK(cudaGraphExecDestroy(exec));
  OK_IF_FIXED(cudaGraphInstantiate(&exec, graph, 0));  // error[graph-call-failed]
}

CASE_ALONE(copy_of_freed_memory) {
  cudaStream_t stream = new_stream();
  int *to = new_ints(), *from = new_ints(), *neighbour = new_ints();
  begin(stream);
  OK(cudaMemcpyAsync(to, from, 4, cudaMemcpyDeviceToDevice, stream));  // related
  cudaGraphExec_t exec = instantiate(end(stream));
  OK(cudaFree(fixed ? neighbour : from));  // related
  cudaGraphLaunch(exec, stream);  // error[freed-memory]
  cudaStreamSynchronize(stream);
}
