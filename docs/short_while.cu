// Shows, in plain CUDA, the fault of short while nodes that drivers.md describes.
//
//   nvcc -arch=sm_90 -o short_while short_while.cu
//   ./short_while KERNELS EDGES SECONDS
//
// Six threads each run a while node whose body is a chain of KERNELS kernels. EDGES is `ordinary`
// or `programmatic`.
#include <cuda_runtime.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

std::atomic<long> runs;

void check(cudaError_t error) {
  if (!error) return;
  printf("%s after %ld runs\n", cudaGetErrorName(error), runs.load());
  fflush(stdout);
  std::_Exit(1);
}

__global__ void work(cudaGraphConditionalHandle, int *memory, int) {
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;");
  atomicAdd(memory + 64 + threadIdx.x, 1);
}

// Sets the trips that are left, or with 0 counts one down.
__global__ void steer(cudaGraphConditionalHandle handle, int *left, int trips) {
  asm volatile("griddepcontrol.wait;");
  *left = trips ? trips : *left - 1;
  cudaGraphSetConditional(handle, *left > 0);
}

cudaGraph_t build(int *memory, int blocks, int trips, int kernels, bool programmatic) {
  cudaGraph_t graph;
  cudaGraphConditionalHandle handle;
  check(cudaGraphCreate(&graph, 0));
  check(cudaGraphConditionalHandleCreate(&handle, graph));
  cudaGraphNode_t last = nullptr;
  cudaGraphEdgeData edge = {};
  auto add = [&](cudaGraph_t to, decltype(work) kernel, int grid, int block, int value) {
    void *arguments[] = {&handle, &memory, &value};
    cudaKernelNodeParams launch = {(void *)kernel, dim3(grid), dim3(block), 0, arguments};
    cudaGraphNode_t node;
    check(cudaGraphAddKernelNode(&node, to, nullptr, 0, &launch));
    if (last) check(cudaGraphAddDependencies(to, &last, &node, &edge, 1));
    last = node;
  };
  add(graph, work, blocks, 32, 0);
  add(graph, steer, 1, 1, trips);

  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  loop.conditional = {handle, cudaGraphCondTypeWhile, 1};
  cudaGraphNode_t node;
  check(cudaGraphAddNode(&node, graph, &last, nullptr, 1, &loop));
  last = nullptr;
  if (programmatic) edge = {cudaGraphKernelNodePortProgrammatic, 0, cudaGraphDependencyTypeProgrammatic};
  for (int i = 1; i < kernels; i++) add(loop.conditional.phGraph_out[0], work, 1, 32, 0);
  add(loop.conditional.phGraph_out[0], steer, 1, 1, 0);
  return graph;
}

void repeat(int blocks, int kernels, bool programmatic, int seconds) {
  cudaStream_t stream;
  int *memory;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMalloc(&memory, 4096));
  auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  for (int round = 0; std::chrono::steady_clock::now() < end; round++) {
    cudaGraph_t graph = build(memory, blocks, 1 + (7 * round + 12) % 24, kernels, programmatic);
    cudaGraphExec_t executable;
    check(cudaGraphInstantiate(&executable, graph));
    for (int run = 1; run <= 24; run++, runs++) {
      check(cudaGraphLaunch(executable, stream));
      if (run % 8 == 0) check(cudaStreamSynchronize(stream));
    }
    check(cudaGraphExecDestroy(executable));
    check(cudaGraphDestroy(graph));
  }
}

int main(int count, char **words) {
  if (count != 4) return fputs("usage: short_while KERNELS EDGES SECONDS\n", stderr), 2;
  std::vector<std::thread> threads;
  for (int blocks : {5000, 900, 8, 8, 8, 8})
    threads.emplace_back(repeat, blocks, atoi(words[1]), !strcmp(words[2], "programmatic"), atoi(words[3]));
  for (auto &thread : threads) thread.join();
  printf("no fault in %ld runs\n", runs.load());
}
