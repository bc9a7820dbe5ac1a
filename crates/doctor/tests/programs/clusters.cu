// A kernel whose grid counts clusters.
#include "cases.cuh"

__global__ void __block_size__((32, 1, 1), (2, 1, 1)) count_blocks(int* blocks) { *blocks = gridDim.x; }

CASE(grid_multiplied_again) {
  cudaStream_t stream = new_stream();
  int *blocks = new_ints(), counted;
  count_blocks<<<4, 1, 0, stream>>>(blocks);
  cudaGraph_t graph;
  cudaGraphNode_t node;
  void* arguments[] = {&blocks};
  cudaKernelNodeParams params = {(void*)count_blocks, fixed ? 4 : 4 * 2, 1, 0, arguments};
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &params));  // note[launch-setting-lost]
  run(instantiate(graph), stream);
  OK(cudaMemcpy(&counted, blocks, sizeof counted, cudaMemcpyDeviceToHost));
  OK(counted != (fixed ? 8 : 16));
}
