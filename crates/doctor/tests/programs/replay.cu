// Times the loops whose slowdown is stated in the manual. Prints the median microseconds a trip.
#include <algorithm>
#include <chrono>

#include "cases.cuh"

template <class Trip>
static void measure(const char* name, cudaStream_t stream, Trip trip) {
  const int TRIPS = 300;
  std::vector<double> times;
  for (int batch = 0; batch < 15; batch++) {
    auto start = std::chrono::steady_clock::now();
    for (int at = 0; at < TRIPS; at++) trip();
    OK(cudaStreamSynchronize(stream));
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  printf("%s %.3f\n", name, times[times.size() / 2] / TRIPS);
}

static void CUDART_CB nothing(void*) {}

static cudaGraphExec_t chain(cudaStream_t stream, int kernels, bool host) {
  int* value = new_ints();
  begin(stream);
  for (int at = 0; at < kernels; at++) add_one<<<1, 1, 0, stream>>>(value);
  if (host) OK(cudaLaunchHostFunc(stream, nothing, nullptr));
  return instantiate(end(stream));
}

__global__ void scale(float* values) { values[blockIdx.x * blockDim.x + threadIdx.x] *= 0.5f; }

// Ten kernels, each over a million floats.
static cudaGraphExec_t working(cudaStream_t stream) {
  float* values = (float*)new_ints(1 << 20);
  begin(stream);
  for (int at = 0; at < 10; at++) scale<<<4096, 256, 0, stream>>>(values);
  return instantiate(end(stream));
}

CASE(loops) {
  cudaStream_t stream = new_stream();
  int* value = new_ints();
  cudaGraphExec_t one = chain(stream, 1, false), ten = chain(stream, 10, false), work = working(stream);
  for (cudaGraphExec_t exec : {one, ten, work}) run(exec, stream);
  measure("replay-1", stream, [&] { cudaGraphLaunch(one, stream); });
  measure("replay-1-wait", stream, [&] { run(one, stream); });
  measure("replay-10", stream, [&] { cudaGraphLaunch(ten, stream); });
  measure("replay-10-wait", stream, [&] { run(ten, stream); });
  measure("replay-work", stream, [&] { cudaGraphLaunch(work, stream); });
  measure("replay-work-wait", stream, [&] { run(work, stream); });
  measure("eager", stream, [&] { add_one<<<1, 1, 0, stream>>>(value); });
  cudaGraphExec_t updated = chain(stream, 10, false);
  measure("capture-update-10", stream, [&] {
    begin(stream);
    for (int at = 0; at < 10; at++) add_one<<<1, 1, 0, stream>>>(value);
    cudaGraph_t graph = end(stream);
    cudaGraphExecUpdateResultInfo info;
    OK(cudaGraphExecUpdate(updated, graph, &info));
    OK(cudaGraphDestroy(graph));
    OK(cudaGraphLaunch(updated, stream));
  });
  cudaGraphExec_t hosted = chain(stream, 1, true);
  measure("replay-host-wait", stream, [&] { run(hosted, stream); });
}

CASE_ALONE(million) {
  cudaStream_t stream = new_stream();
  cudaGraphExec_t one = chain(stream, 1, false);
  OK(cudaLaunchHostFunc(stream, nothing, nullptr));
  for (int trip = 0; trip < 1000000; trip++) OK(cudaGraphLaunch(one, stream));
  OK(cudaStreamSynchronize(stream));
}
