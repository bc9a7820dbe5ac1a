// Programs that `kerngraph profile` has advice for. Each is its own corrected twin, and prints the
// seconds that its work took. A comment `advice(code)` marks the line of the first advice.
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <chrono>

#include "cases.cuh"

constexpr int BLOCKS = 64, THREADS = 256, LEN = BLOCKS * THREADS;

static double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

template <class Work>
static void timed(Work work) {
  OK(cudaDeviceSynchronize());
  double start = now();
  work();
  OK(cudaDeviceSynchronize());
  printf("%.9f\n", now() - start);
}

__device__ unsigned long long clock_ns() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void spin(unsigned nanoseconds) {
  for (auto start = clock_ns(); clock_ns() - start < nanoseconds;) {}
}

__global__ void shift(const int* from, int* to) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  to[at] = from[(at + 1000) % LEN] + 1;
}

__global__ void scale(int* x, int times) {
  int& own = x[blockIdx.x * blockDim.x + threadIdx.x];
  while (times--) own = 3 * own + 1;
}

__global__ void count_down(int* left, cudaGraphConditionalHandle handle) {
  --*left;
  if (handle) cudaGraphSetConditional(handle, *left > 0);
}

// Kernels that each need what other blocks of the last one wrote.
struct Sweeps {
  cudaStream_t stream = new_stream();
  int *a = new_ints(LEN), *b = new_ints(LEN);

  Sweeps() {
    queue(1);
    begin(stream), queue(1), run(instantiate(end(stream)), stream);
  }
  void queue(int count) {
    for (; count--; std::swap(a, b)) shift<<<BLOCKS, THREADS, 0, stream>>>(a, b);
  }
};

static int* new_count(int value) {
  int* count = new_ints();
  OK(cudaMemcpy(count, &value, sizeof value, cudaMemcpyHostToDevice));
  return count;
}

template <class Body>
static cudaGraphExec_t while_loop(cudaStream_t stream, int* left, Body body) {
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphConditionalHandleCreate(&params.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  params.conditional.type = cudaGraphCondTypeWhile, params.conditional.size = 1;
  OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &params));
  OK(cudaStreamBeginCaptureToGraph(stream, params.conditional.phGraph_out[0], nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  body();
  count_down<<<1, 1, 0, stream>>>(left, params.conditional.handle);
  end(stream);
  return instantiate(graph);
}

CASE(host_callback) {
  Sweeps sweeps;
  begin(sweeps.stream);
  sweeps.queue(2);
  if (!fixed) OK(cudaLaunchHostFunc(sweeps.stream, [](void*) {}, nullptr));  // advice(host-node-stalls)
  sweeps.queue(2);
  cudaGraphExec_t exec = instantiate(end(sweeps.stream));
  run(exec, sweeps.stream);
  timed([&] {
    for (int trip = 0; trip < 200; trip++) run(exec, sweeps.stream);
  });
}

CASE(host_callback_at_the_end) {
  Sweeps sweeps;
  begin(sweeps.stream);
  sweeps.queue(4);
  if (!fixed) OK(cudaLaunchHostFunc(sweeps.stream, [](void*) {}, nullptr));  // advice(host-node-stalls)
  cudaGraphExec_t exec = instantiate(end(sweeps.stream));
  run(exec, sweeps.stream);
  timed([&] {
    for (int trip = 0; trip < 200; trip++) run(exec, sweeps.stream);
  });
}

CASE(instantiated_in_each_step) {
  Sweeps sweeps;
  cudaGraphExec_t exec = nullptr;
  timed([&] {
    for (int trip = 0; trip < 40; trip++) {
      if (!fixed || !exec) {
        if (exec) OK(cudaGraphExecDestroy(exec));
        begin(sweeps.stream), sweeps.queue(8);
        cudaGraph_t graph = end(sweeps.stream);
        OK(cudaGraphInstantiate(&exec, graph, 0));  // advice(graph-rebuilt)
        OK(cudaGraphDestroy(graph));
      }
      run(exec, sweeps.stream);
    }
  });
}

CASE(flag_fetched_in_each_trip) {
  Sweeps sweeps;
  int *left = new_count(200), *flag;
  OK(cudaMallocHost(&flag, sizeof *flag));
  begin(sweeps.stream), sweeps.queue(2);
  count_down<<<1, 1, 0, sweeps.stream>>>(left, 0);
  cudaGraph_t trip = end(sweeps.stream);
  cudaGraphExec_t exec = fixed ? while_loop(sweeps.stream, left, [&] { sweeps.queue(2); }) : instantiate(trip);
  OK(cudaGraphUpload(exec, sweeps.stream));
  timed([&] {
    do {
      OK(cudaGraphLaunch(exec, sweeps.stream));  // advice(host-loop)
      OK(cudaMemcpyAsync(flag, left, sizeof *flag, cudaMemcpyDeviceToHost, sweeps.stream));
      OK(cudaStreamSynchronize(sweeps.stream));
    } while (*flag);
  });
}

CASE(launched_once) {
  Sweeps sweeps;
  timed([&] {
    if (fixed) return sweeps.queue(1000);
    cudaGraphExec_t exec;
    begin(sweeps.stream), sweeps.queue(1000);
    OK(cudaGraphInstantiate(&exec, end(sweeps.stream), 0));  // advice(graph-never-pays)
    run(exec, sweeps.stream);
  });
}

CASE(events_between_kernels) {
  Sweeps sweeps;
  begin(sweeps.stream);
  for (int step = 0; step < 8; step++) {
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    if (step && !fixed) OK(cudaEventRecordWithFlags(event, sweeps.stream, cudaEventRecordExternal));  // advice(event-nodes)
    spin<<<1 + step, 1, 0, sweeps.stream>>>(5000);
  }
  cudaGraphExec_t exec = instantiate(end(sweeps.stream));
  run(exec, sweeps.stream);
  timed([&] {
    for (int trip = 0; trip < 100; trip++) OK(cudaGraphLaunch(exec, sweeps.stream));
  });
}

CASE(values_copied_one_by_one) {
  Sweeps sweeps;
  int values[16] = {}, *pinned;
  OK(cudaMallocHost(&pinned, sizeof values));
  timed([&] {
    for (int trip = 0; trip < 20; trip++) {
      if (fixed) OK(cudaMemcpyAsync(sweeps.a, pinned, sizeof values, cudaMemcpyHostToDevice, sweeps.stream));
      for (int at = 0; at < 16 && !fixed; at++)
        OK(cudaMemcpy(sweeps.a + at, values + at, sizeof(int), cudaMemcpyHostToDevice));  // advice(small-pageable-copies)
      sweeps.queue(1);
      OK(cudaStreamSynchronize(sweeps.stream));
    }
  });
}

CASE(host_works_after_its_wait) {
  cudaStream_t stream = new_stream();
  begin(stream);
  spin<<<1, 1, 0, stream>>>(100000);
  cudaGraphExec_t exec = instantiate(end(stream));
  run(exec, stream);
  timed([&] {
    for (int trip = 0; trip < 100; trip++) {
      OK(cudaGraphLaunch(exec, stream));  // advice(idle-between-launches)
      if (!fixed) OK(cudaStreamSynchronize(stream));
      for (double start = now(); now() - start < 80e-6;) {}
    }
  });
}

CASE(elementwise_kernels) {
  cudaStream_t stream = new_stream();
  int* x = new_ints(LEN);
  begin(stream);
  for (int step = 0; step < (fixed ? 1 : 40); step++)
    scale<<<BLOCKS, THREADS, 0, stream>>>(x, fixed ? 40 : 1);  // advice(fusable-kernels)
  cudaGraphExec_t exec = instantiate(end(stream));
  run(exec, stream);
  timed([&] {
    for (int trip = 0; trip < 100; trip++) OK(cudaGraphLaunch(exec, stream));
  });
}

// The cases below have no twin.

CASE(nothing_to_gain) {
  Sweeps sweeps;
  begin(sweeps.stream), sweeps.queue(6);
  spin<<<1, 1, 0, sweeps.stream>>>(200000);
  cudaGraphExec_t exec = instantiate(end(sweeps.stream));
  for (int trip = 0; trip < 100; trip++) OK(cudaGraphLaunch(exec, sweeps.stream));
  OK(cudaStreamSynchronize(sweeps.stream));
}

// A plain graph with a child, and then 1,000 trips of a while node.
CASE(known_times) {
  cudaStream_t stream = new_stream();
  auto three = [&] {
    nvtxRangePushA("short <b>");
    spin<<<1, 1, 0, stream>>>(5000);
    nvtxRangePop();
    spin<<<2, 1, 0, stream>>>(50000);
    spin<<<3, 1, 0, stream>>>(500000);
  };
  begin(stream), three();
  cudaGraph_t child = end(stream);
  begin(stream), three();
  cudaGraph_t graph = end(stream);
  cudaGraphNode_t nodes[3], added;
  size_t count = 3;
  OK(cudaGraphGetNodes(graph, nodes, &count));
  OK(cudaGraphAddChildGraphNode(&added, graph, nodes + 2, 1, child));
  cudaGraphExec_t exec = instantiate(graph);
  for (int trip = 0; trip < 20; trip++) OK(cudaGraphLaunch(exec, stream));
  run(while_loop(stream, new_count(1000), three), stream);
}

CASE(long_while_loop) {
  cudaStream_t stream = new_stream();
  run(while_loop(stream, new_count(500000), [&] { spin<<<1, 1, 0, stream>>>(0); }), stream);
}

CASE(a_million_launches) {
  cudaStream_t stream = new_stream();
  begin(stream);
  spin<<<1, 1, 0, stream>>>(0);
  cudaGraphExec_t exec = instantiate(end(stream));
  for (int trip = 0; trip < 1000000; trip++) OK(cudaGraphLaunch(exec, stream));
  OK(cudaStreamSynchronize(stream));
  usleep(200000);
  OK(system("grep VmHWM /proc/$PPID/status /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/status"));
}

CASE(aborts) {
  Sweeps sweeps;
  usleep(200000);
  abort();
}
