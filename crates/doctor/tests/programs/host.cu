// Host functions that call CUDA, or wait for work that waits for them.
#include <chrono>
#include <future>
#include <thread>

#include "cases.cuh"

using namespace std::chrono_literals;

static cudaStream_t inner_stream;
static cudaGraphExec_t inner;

static void CUDART_CB nothing(void*) {}

static cudaGraphExec_t graph_of(cudaHostFn_t function) {
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaHostNodeParams params = {function, &inner}, read;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddHostNode(&node, graph, nullptr, 0, &params));
  // Being watched must not show in what the program passes or reads back.
  OK(cudaGraphHostNodeGetParams(node, &read));
  OK(params.fn != function || read.fn != function || read.userData != &inner);
  return instantiate(graph);
}

static cudaGraphExec_t graph_of_a_kernel() {
  cudaStream_t stream = new_stream();
  int* value = new_ints();
  begin(stream);
  add_one<<<1, 1, 0, stream>>>(value);
  cudaGraphExec_t exec = instantiate(end(stream));
  run(exec, stream);
  return exec;
}

static void CUDART_CB allocates(void* fixed) {
  void* memory;
  if (!fixed) cudaMalloc(&memory, 4);  // error[call-in-host-function]
}

CASE(call_in_a_host_function) {
  cudaStream_t stream = new_stream();
  OK(cudaLaunchHostFunc(stream, allocates, fixed ? &inner : nullptr));  // related
  OK(cudaStreamSynchronize(stream));
}

static void CUDART_CB asks_the_driver(cudaStream_t, cudaError_t, void* fixed) {
  if (!fixed) cuCtxSynchronize();  // error[call-in-host-function]
}

CASE(call_in_a_stream_callback) {
  cudaStream_t stream = new_stream();
  OK(cudaStreamAddCallback(stream, asks_the_driver, fixed ? &inner : nullptr, 0));  // related
  OK(cudaStreamSynchronize(stream));
}

static void CUDART_CB joins_an_empty_launch(void*) {
  std::thread([] {
    OK(cudaGraphLaunch(inner, inner_stream));
    OK(cudaStreamSynchronize(inner_stream));  // error[host-function-deadlock]
  }).join();
}

CASE(legacy_stream_with_an_empty_graph) {
  cudaGraph_t empty;
  OK(cudaGraphCreate(&empty, 0));
  inner = instantiate(empty);
  inner_stream = new_stream(cudaStreamDefault);
  fixed ? joins_an_empty_launch(nullptr) : run(graph_of(joins_an_empty_launch), cudaStreamLegacy);
}

static void CUDART_CB joins_a_launch(void*) {
  std::thread([] {
    OK(cudaGraphLaunch(inner, inner_stream));
    OK(cudaStreamSynchronize(inner_stream));  // error[host-function-deadlock]
  }).join();
}

CASE_ALONE(hang_through_the_legacy_stream) {
  inner = graph_of_a_kernel();
  inner_stream = new_stream(cudaStreamDefault);
  fixed ? joins_a_launch(nullptr) : run(graph_of(joins_a_launch), cudaStreamLegacy);
}

static std::promise<void> asked, answered;

static void CUDART_CB asks_the_worker(void*) {
  asked.set_value();
  answered.get_future().wait();
}

CASE_ALONE(hang_through_a_second_host_function) {
  inner = graph_of(nothing);
  inner_stream = new_stream();
  std::thread worker([] {
    asked.get_future().wait();
    OK(cudaGraphLaunch(inner, inner_stream));  // related
    OK(cudaStreamSynchronize(inner_stream));  // error[host-function-deadlock]
    answered.set_value();
  });
  fixed ? asks_the_worker(nullptr) : run(graph_of(asks_the_worker), new_stream());
  worker.join();
}

static void CUDART_CB waits_for_slow_work(void*) {
  std::thread([] { std::this_thread::sleep_for(3s); }).join();
}

// Neither twin has a fault.
CASE_ALONE(merely_slow) {
  cudaStream_t stream = new_stream();
  OK(cudaLaunchHostFunc(stream, waits_for_slow_work, nullptr));
  std::this_thread::sleep_for(50ms);
  OK(cudaLaunchHostFunc(stream, nothing, nullptr));
  OK(cudaStreamSynchronize(stream));
}
