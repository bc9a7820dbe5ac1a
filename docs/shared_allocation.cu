// Shows, in plain CUDA, the fault of allocations that outlive their executable, which drivers.md
// describes.
//
//   nvcc -o shared_allocation shared_allocation.cu
//   ./shared_allocation destroy|keep
//
// Three graphs each allocate a word and leave it live, on streams of their own. With `destroy`, the
// second one's executable goes before its allocation does.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

void check(cudaError_t error) {
  if (!error) return;
  puts(cudaGetErrorName(error));
  exit(2);
}

struct Word {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStream_t stream;
  void *address;

  Word() {
    cudaMemAllocNodeParams allocation = {};
    allocation.poolProps.allocType = cudaMemAllocationTypePinned;
    allocation.poolProps.location.type = cudaMemLocationTypeDevice;
    allocation.bytesize = sizeof(int);
    cudaGraphNode_t node;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaGraphCreate(&graph, 0));
    check(cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &allocation));
    check(cudaGraphInstantiate(&executable, graph));
    address = allocation.dptr;
  }

  void allocate_and_write(int value) {
    check(cudaGraphLaunch(executable, stream));
    check(cudaMemcpyAsync(address, &value, sizeof value, cudaMemcpyHostToDevice, stream));
    check(cudaStreamSynchronize(stream));
  }
};

int main(int count, char **words) {
  if (count != 2) return fputs("usage: shared_allocation destroy|keep\n", stderr), 2;
  Word first, second;
  first.allocate_and_write(1);
  check(cudaFree(first.address));

  // This takes the first word's memory, at another address.
  second.allocate_and_write(2);
  if (!strcmp(words[1], "destroy")) check(cudaGraphExecDestroy(second.executable));

  // This gets the first word's address, and should get other memory.
  check(cudaGraphExecDestroy(first.executable));
  check(cudaGraphDestroy(first.graph));
  Word third;
  third.allocate_and_write(3);

  int found;
  check(cudaMemcpy(&found, second.address, sizeof found, cudaMemcpyDeviceToHost));
  printf("the second word holds %d\n", found);
  return found != 2;
}
