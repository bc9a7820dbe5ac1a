// Shows, in plain CUDA, the fault of allocations that outlive their executable, which drivers.md
// describes.
//
//   nvcc -o shared_allocation shared_allocation.cu
//   ./shared_allocation destroy|keep
//
// One thread makes graphs that each allocate a word, and takes them through their lives in a random
// order. With `destroy`, an executable goes as soon as it has run. With `keep`, it outlasts its word.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

bool keep;
int words_made;

void check(cudaError_t error) {
  if (!error) return;
  puts(cudaGetErrorName(error));
  exit(2);
}

struct Word {
  enum { NONE, BUILT, LIVE, FREED } state = NONE;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  void *address;
  int mark;

  void build() {
    cudaMemAllocNodeParams allocation = {};
    allocation.poolProps.allocType = cudaMemAllocationTypePinned;
    allocation.poolProps.location.type = cudaMemLocationTypeDevice;
    allocation.bytesize = sizeof mark;
    cudaGraphNode_t node;
    check(cudaGraphCreate(&graph, 0));
    check(cudaGraphAddMemAllocNode(&node, graph, nullptr, 0, &allocation));
    check(cudaGraphInstantiate(&executable, graph));
    address = allocation.dptr, mark = ++words_made, state = BUILT;
  }

  void launch() {
    check(cudaGraphLaunch(executable, stream));
    check(cudaMemcpyAsync(address, &mark, sizeof mark, cudaMemcpyHostToDevice, stream));
    check(cudaStreamSynchronize(stream));
    if (!keep) check(cudaGraphExecDestroy(executable));
    state = LIVE;
  }

  void read_and_free() {
    int found;
    check(cudaMemcpy(&found, address, sizeof found, cudaMemcpyDeviceToHost));
    if (found != mark) printf("word %d holds the mark of word %d\n", mark, found), exit(1);
    check(cudaFree(address));
    state = FREED;
  }

  void destroy() {
    if (keep) check(cudaGraphExecDestroy(executable));
    check(cudaGraphDestroy(graph));
    state = NONE;
  }

  void advance() { state == NONE ? build() : state == BUILT ? launch() : state == LIVE ? read_and_free() : destroy(); }
};

int main(int count, char **arguments) {
  if (count != 2) return fputs("usage: shared_allocation destroy|keep\n", stderr), 2;
  keep = !strcmp(arguments[1], "keep");
  Word words[8];
  for (Word &word : words) check(cudaStreamCreateWithFlags(&word.stream, cudaStreamNonBlocking));
  std::mt19937 random(1);
  for (int round = 0; round < 200; round++) {
    for (int step = 0; step < 200; step++) words[random() % 8].advance();
    // The fault is most frequent while the pool is new.
    for (Word &word : words)
      while (word.state != Word::NONE) word.advance();
    check(cudaDeviceGraphMemTrim(0));
  }
  printf("%d words kept their marks\n", words_made);
}
