// Random walks that draw new numbers from cuRAND on each trip of a loop.
#include <curand_kernel.h>

#include <cmath>
#include <iostream>
#include <kerngraph.hpp>

namespace kg = kerngraph;

__global__ void walk(float* x, int n, uint64_t seed, const uint64_t* trip) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  curandStatePhilox4_32_10_t state;
  curand_init(seed, i, 4 * *trip, &state);
  if (i < n) x[i] += curand_normal(&state);
}

int main() try {
  const int n = 1 << 16;
  auto device = kg::Device::cuda(0);
  auto x = device.zeros<float>(n, "x");

  kg::Graph g("walk");
  auto seed = g.param<uint64_t>("seed", 1);
  g.repeat(100, [&] {
    g.launch(device.kernel(walk), kg::Shape::linear(n), kg::update(x), n, seed,
             kg::read(g.trip_index()));
  });
  g.compile(device).run();

  // If each trip drew the same numbers, the variance would be 10,000.
  double variance = 0;
  for (float end : x.download()) variance += double(end) * end / n;
  std::cout << "the variance after 100 steps is " << variance << '\n';
  return std::abs(variance - 100) < 5 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
