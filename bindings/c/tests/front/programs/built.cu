// Kernels as nvcc builds them: their PTX is found in the program, and they give the bits of plain
// launches. The argument is a file with this one's own PTX.
#include <fstream>

#include "built.cuh"

constexpr int N = 4096, THREADS = 256, BLOCKS = N / THREADS;

__constant__ float dt;
static __constant__ float weights[4];
__device__ int steps_taken;
static __device__ float bias;

__global__ void advance(float* x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  x[i] += dt * weights[i % 4] + bias;
  if (i == 0) steps_taken++;
}

template <class T, int Factor>
__global__ void wave(const T* __restrict__ x, T* __restrict__ y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    y[i] = sin(x[i] * Factor) + x[i] / 3;
}

__global__ void block_mean(const float* y, float* x) {
  __shared__ float part[THREADS];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  part[threadIdx.x] = y[i];
  __syncthreads();
  for (int step = THREADS / 2; step > 0; step /= 2) {
    if (threadIdx.x < step) part[threadIdx.x] += part[threadIdx.x + step];
    __syncthreads();
  }
  x[i] = y[i] - part[0] / THREADS;
}

template <class F>
__global__ void forall(int n, F body) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) body(i);
}

__global__ void count_down(int* left) { *left -= 1; }
__global__ void double_dt(float* at) { *at *= 2; }

using Adder = void (*)(int*);
Adder add_1(), add_10(), add_100(), add_1000(), add_10000();

static std::vector<float> ramp() {
  std::vector<float> values(N);
  for (int i = 0; i < N; i++) values[i] = i * 0.37f;
  return values;
}

static void set_variables(float step) {
  const float four[] = {1, 2, 3, 4}, half = 0.5f;
  const int zero = 0;
  cudaMemcpyToSymbol(dt, &step, sizeof step);
  cudaMemcpyToSymbol(weights, four, sizeof four);
  cudaMemcpyToSymbol(bias, &half, sizeof half);
  cudaMemcpyToSymbol(steps_taken, &zero, sizeof zero);
  cudaDeviceSynchronize();
}

template <class T, class Symbol>
static kg::Buffer<T> variable(const kg::Device& device, const Symbol& symbol) {
  void* address = nullptr;
  cudaGetSymbolAddress(&address, symbol);
  return device.borrow(static_cast<T*>(address), 1);
}

static void kernels_share_the_programs_variables(const kg::Device& device) {
  for (const auto& options : {unfused(), fused_at_once()}) {
    auto x = device.zeros<float>(N);
    auto left = device.zeros<int>(1), taken = variable<int>(device, steps_taken);
    auto step = variable<float>(device, dt);
    kg::Graph g("variables");
    g.fill(left, 3);
    g.while_(left.gt(0), [&] {
      for (int twice = 0; twice < 2; twice++)
        g.launch(device.kernel(advance), kg::Shape::blocks(BLOCKS, THREADS), kg::update(x))
            .uses(kg::read(step)).uses(kg::update(taken));
      g.launch(device.kernel(double_dt), kg::Shape::single(), kg::update(step));
      g.launch(device.kernel(count_down), kg::Shape::single(), kg::update(left));
    });
    auto loop = g.compile(device, options);
    for (float first : {1.0f, 16.0f}) {
      set_variables(first);
      x.upload_at(0, std::vector<float>(N));
      loop.run();
      CHECK(loop.plan(), x.download()[N - 1] == 2 * 7 * first * 4 + 6 * 0.5f);
      CHECK(loop.plan(), taken.download()[0] == 6);
    }
    CHECK(loop.plan(), says(loop.plan(), "guarded:") == recovers(device));
  }
}

static void one_step(cudaStream_t stream, float* x, float* y, int* left, float scale) {
  wave<float, 3><<<BLOCKS, THREADS, 0, stream>>>(x, y, N);
  forall<<<BLOCKS, THREADS, 0, stream>>>(N, [=] __device__(int i) { y[i] = y[i] * scale; });
  forall<<<BLOCKS, THREADS, 0, stream>>>(N, [=] __device__(int i) { y[i] = y[i] + 0.1f; });
  cudaMemsetAsync(x, 0, N * sizeof(float), stream);
  block_mean<<<BLOCKS, THREADS, 0, stream>>>(y, x);
  cudaMemcpyAsync(y, x + 1, 64 * sizeof(float), cudaMemcpyDeviceToDevice, stream);
  count_down<<<1, 1, 0, stream>>>(left);
}

static std::vector<float> plain_steps(const std::vector<float>& scales, int trips) {
  float *x, *y;
  int* left;
  std::vector<float> values = ramp();
  cudaMalloc(&x, N * sizeof *x), cudaMalloc(&y, N * sizeof *y), cudaMalloc(&left, sizeof *left);
  cudaMemcpy(x, values.data(), N * sizeof *x, cudaMemcpyDefault);
  for (float scale : scales)
    for (int trip = 0; trip < trips; trip++) one_step(nullptr, x, y, left, scale);
  cudaMemcpy(values.data(), x, N * sizeof *x, cudaMemcpyDefault);
  cudaFree(x), cudaFree(y), cudaFree(left);
  return values;
}

static void captured_kernels_give_the_bits_of_plain_launches(const kg::Device& device) {
  const std::vector<float> scales = {1.3f, 1.3f, 0.7f, 2.1f};
  const auto expected = plain_steps(scales, 7);
  const auto off = kg::Options().optimization(KG_OPTIMIZE_RECOVER_PTX, false);
  int form = 0;
  for (const auto& options : {unfused(), fused_at_once(), off}) {
    auto x = device.upload(ramp());
    auto left = device.zeros<int>(1);
    kg::Graph g("captured");
    auto scale = g.param<float>("scale", 1.0f);
    auto y = g.temp<float>("y", N);
    g.fill(left, 7);
    g.while_(left.gt(0), [&] {
      g.capture("step", kg::update(x), kg::write(y), kg::update(left), scale,
                [](cudaStream_t stream, float* x, float* y, int* left, float scale) {
                  one_step(stream, x, y, left, scale);
                });
    });
    auto loop = g.compile(device, options);
    for (float value : scales) loop.set(scale, value), loop.run();
    const std::string plan = loop.plan();
    CHECK(plan, same_bits(x.download(), expected));
    CHECK(plan, says(plan, "guarded:") == (recovers(device) && form < 2));
    CHECK(plan, says(plan, "fused<<<") == (recovers(device) && form == 1));
    form++;
  }
}

// The plan of a loop that adds five times, once its result has been checked.
static std::string plan_of_adding(const kg::Device& device, Adder add, int amount) {
  auto x = device.zeros<int>(2), left = device.zeros<int>(1);
  kg::Graph g("adding");
  g.fill(left, 5);
  g.while_(left.gt(0), [&] {
    g.launch(device.kernel(add), kg::Shape::blocks(2, 1), kg::update(x));
    g.launch(device.kernel(count_down), kg::Shape::single(), kg::update(left));
  });
  auto loop = g.compile(device);
  loop.run();
  CHECK(loop.plan(), x.download()[1] == 5 * amount);
  return loop.plan();
}

static void kernels_of_one_name_are_never_confused(const kg::Device& device) {
  const std::pair<Adder, int> adders[] = {
      {add_1(), 1}, {add_10(), 10}, {add_100(), 100}, {add_1000(), 1000}, {add_10000(), 10000}};
  const char* words[] = {"guarded:", "guarded:", "kernels of the same names", "kernels of the same names",
                         "`90-real`"};
  for (int at = 0; at < 5; at++) {
    auto plan = plan_of_adding(device, adders[at].first, adders[at].second);
    CHECK(plan, says(plan, recovers(device) ? words[at] : "has no PTX"));
  }
}

static const char* own_ptx;

static void loading_the_programs_own_ptx_is_warned_of(const kg::Device& device) {
  std::stringstream ptx;
  ptx << std::ifstream(own_ptx).rdbuf();
  auto x = device.zeros<float>(1);
  kg::Graph g("duplicate");
  g.launch(device.load(ptx.str()).kernel("advance").typed(advance), kg::Shape::single(), kg::update(x));
  auto plan = g.compile(device, kg::Options().quiet()).plan();
  CHECK(plan, says(plan, "warning: kernel `advance") && says(plan, "of its own"));
}

static void a_write_to_what_is_declared_as_read_is_warned_of(const kg::Device& device) {
  auto left = device.zeros<int>(1);
  kg::Graph g("declared");
  g.launch(device.kernel(count_down), kg::Shape::single(), kg::read(left));
  auto plan = g.compile(device, kg::Options().quiet()).plan();
  CHECK(plan, says(plan, "is declared as read") == recovers(device));
}

static void accesses_are_inferred(const kg::Device& device) {
  auto x = device.upload(ramp(), "x"), y = device.zeros<float>(N, "y");
  kg::Graph g("inferred");
  g.launch(device.kernel(block_mean), kg::Shape::blocks(BLOCKS, THREADS), x, y);
  auto plan = g.compile(device).plan();
  CHECK(plan, says(plan, recovers(device) ? "(read x, write y)" : "(write x, write y)"));
}

int main(int, char** arguments) {
  own_ptx = arguments[1];
  return run_all(kg::Device::cuda(0), kernels_share_the_programs_variables,
                 captured_kernels_give_the_bits_of_plain_launches, kernels_of_one_name_are_never_confused,
                 loading_the_programs_own_ptx_is_warned_of, a_write_to_what_is_declared_as_read_is_warned_of,
                 accesses_are_inferred);
}
