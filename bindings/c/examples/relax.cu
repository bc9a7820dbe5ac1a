// Relaxes a ring of values until it stops changing, with a lambda, Thrust and CUB in one loop.
// Compile it with --extended-lambda.
#include <thrust/execution_policy.h>
#include <thrust/transform.h>

#include <cmath>
#include <cub/device/device_reduce.cuh>
#include <iostream>
#include <kerngraph.hpp>

namespace kg = kerngraph;

template <class F>
__global__ void forall_kernel(int n, F body) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) body(i);
}

template <class F>
cudaError_t forall(cudaStream_t stream, int n, F body) {
  forall_kernel<<<(n + 255) / 256, 256, 0, stream>>>(n, body);
  return cudaGetLastError();
}

struct Distance {
  __host__ __device__ float operator()(float a, float b) const { return fabsf(a - b); }
};

int main() try {
  const int n = 1 << 16;
  auto device = kg::Device::cuda(0);
  auto field = device.zeros<float>(n, "field"), next = device.zeros<float>(n, "next");
  auto trips = device.zeros<uint64_t>(1, "trips");

  kg::Graph g("relax");
  auto source = g.param<float>("source", 1.0f);
  auto change = g.temp<float>("change", n), largest = g.temp<float>("largest", 1);

  size_t bytes = 0;
  float* none = nullptr;
  cub::DeviceReduce::Max(nullptr, bytes, none, none, n);
  auto scratch = g.temp<uint8_t>("scratch", bytes);

  auto jacobi = kg::Loop::do_while(largest.gt(1e-4f)).max_trips(1000);
  g.repeat(jacobi.rotate({field, next}).count_into(trips), [&] {
    g.capture("sweep", kg::read(field), kg::write(next), source,
              [=](cudaStream_t stream, const float* from, float* to, float source) {
                return forall(stream, n, [=] __device__(int i) {
                  to[i] = (from[(i + n - 1) % n] + from[(i + 1) % n]) / 4 + source;
                });
              });
    g.capture("change", kg::read(field), kg::read(next), kg::write(change),
              [=](cudaStream_t stream, const float* a, const float* b, float* change) {
                auto policy = thrust::cuda::par_nosync.on(stream);
                thrust::transform(policy, a, a + n, b, change, Distance());
              });
    g.capture("largest", kg::read(change), kg::write(largest), kg::write(scratch),
              [=](cudaStream_t stream, const float* change, float* largest, uint8_t* scratch) {
                size_t size = bytes;
                return cub::DeviceReduce::Max(scratch, size, change, largest, n, stream);
              });
  });

  auto relax = g.compile(device);
  relax.run();
  relax.set(source, 2.0f);
  relax.run();
  std::cout << trips.download()[0] << " trips\n" << relax.plan();

  // The fixed point is twice the source.
  return std::abs(field.download()[0] - 4) < 1e-3f ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
