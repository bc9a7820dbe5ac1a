// What a CUDA C++ program already has: its kernels, memory, streams and graphs. With the argument
// `reference` it checks only what needs no GPU; with `fault` it runs a kernel that faults.
#include <kerngraph/probe.cuh>

#include "expect.hpp"

#define CUDA(call) EXPECT((call) == cudaSuccess)

using Ints = std::vector<int>;

namespace physics {
template <class T>
__global__ void add(T* __restrict__ x, int n, T amount) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] += amount;
}
}  // namespace physics

__global__ void slowly_set(int* x, int value) {
  for (long long start = clock64(); clock64() - start < 20000000;) {
  }
  *x = value;
}

// Its input is not const, and is passed with `read`.
__global__ void sum(float4* from, float* to, bool negate) {
  *to = (negate ? -1 : 1) * (from->x + from->y + from->z + from->w);
}

__global__ void poke(int* x, long long offset) { x[offset] = 1; }

__global__ void load(const int* x, kg::Probe probe) {
  kg::Span span(probe, 1, x);
  span.arrived(*x);
}

static kg::Device device;

static std::shared_ptr<int> device_ints(size_t len) {
  int* memory = nullptr;
  CUDA(cudaMalloc(&memory, len * sizeof(int)));
  CUDA(cudaMemset(memory, 0, len * sizeof(int)));
  return {memory, cudaFree};
}

template <class F>
static cudaGraph_t captured(F enqueue) {
  cudaStream_t stream;
  cudaGraph_t graph;
  CUDA(cudaStreamCreate(&stream));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  enqueue(stream);
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaStreamDestroy(stream));
  return graph;
}

static void globals_take_converted_arguments_and_errors_have_lines() {
  auto twin = [](kg::Slice<const float4> from, kg::Slice<float> to, bool negate) {
    to[0] = (negate ? -1 : 1) * (from[0].x + from[0].y + from[0].z + from[0].w);
  };
  auto add_twin = [](kg::Slice<float> x, int, float amount) { x[0] += amount; };
  auto add = device.kernel(physics::add<float>).with_twin(add_twin);
  auto from = device.upload<float4>({{0, 0, 0, 0}, {1, 2, 3, 4}});
  auto to = device.zeros<float>(1);
  kg::Graph g("convert");
  g.launch(device.kernel(sum).with_twin(twin), kg::Shape::blocks(dim3(1), dim3(1)),
           kg::read(from.at(1)), kg::write(to), true);
  g.while_(to.lt(0), [&] { g.launch(add, kg::Shape::single(), kg::update(to), size_t{1}, 4); });
  g.compile(device).run();
  EXPECT(to.download()[0] == 2);

  const size_t line = __LINE__ + 1;
  g.launch(add, kg::Shape::blocks(1, 4096), kg::update(to), 1, 1);
  g.fill(to.at(5), 0);
  auto mistakes = thrown_by([&] { g.compile(device); }).mistakes();
  EXPECT(mistakes.front().line == line && mistakes.back().line == line + 1 &&
         says(mistakes[0].file, "runtime.cu"));
}

static void a_run_follows_the_programs_stream_and_keeps_its_memory() {
  cudaStream_t own;
  CUDA(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking));
  auto add = device.kernel(physics::add<int>);
  EXPECT(add.name() == "physics::add<int>");
  for (cudaStream_t stream : {own, cudaStream_t(nullptr), cudaStreamPerThread}) {
    auto memory = device_ints(3);
    CUDA(cudaDeviceSynchronize());
    std::weak_ptr<int> alive = memory;
    int* raw = memory.get();
    kg::Executable twice;
    {
      kg::Graph g("twice");
      auto left = device.borrow(std::move(memory), 2), right = device.borrow(raw + 1, 2);
      g.repeat(500, [&] {
        g.launch(add, kg::Shape::linear(2), kg::update(left), 2, 1);
        g.launch(add, kg::Shape::linear(2), kg::update(right), 2, 2);
      });
      twice = g.compile(device);
    }
    slowly_set<<<1, 1, 0, stream>>>(raw, 7);
    twice.run(stream);
    twice.launch(stream);
    Ints back(3);
    CUDA(cudaMemcpyAsync(back.data(), raw, 12, cudaMemcpyDeviceToHost, stream));
    CUDA(cudaStreamSynchronize(stream));
    EXPECT(back == Ints{1007, 3000, 2000} && !alive.expired());
    twice = {};
    EXPECT(alive.expired());
  }
  CUDA(cudaStreamDestroy(own));
  int local = 0;
  EXPECT(says(thrown_by([&] { device.borrow(&local, 1); }).what(), "neither device nor pinned"));
  void (*on_host)(int) = [](int) {};
  EXPECT(thrown_by([&] { device.kernel(on_host); }).status() == KG_COMPILE);
  CUDA(cudaGetLastError());
}

static void captures_follow_parameters_and_options() {
  auto x = device.zeros<int>(1);
  auto stream = device.stream();
  kg::Graph g("captures");
  auto amount = g.param<int>("amount", 1);
  int eager_calls = 0;
  auto tied = kg::CaptureOptions().on_stream(device, stream).lane(kg::Token()).warm_up();
  g.repeat(3, [&] {
    g.capture_with("add", tied, kg::update(x), amount, [&](cudaStream_t given, int* x, int amount) {
      EXPECT(given == stream);
      physics::add<<<1, 1, 0, given>>>(x, 1, amount);
      return cudaGetLastError();
    });
    g.capture_with("wait", kg::CaptureOptions().eager(), kg::read(x),
                   [&](cudaStream_t given, const int*) {
                     eager_calls++;
                     return cudaStreamSynchronize(given);
                   });
  });
  g.capture_with("nothing", kg::CaptureOptions().allow_empty(), kg::read(x),
                 [](cudaStream_t, const int*) {});
  auto captures = g.compile(device);
  captures.run();
  captures.set(amount, 10);
  captures.run();
  EXPECT(x.download() == Ints{33} && eager_calls == 6);

  kg::Graph astray("astray");
  astray.capture("nothing", kg::read(x), [](cudaStream_t, const int*) {});
  EXPECT(thrown_by([&] { astray.compile(device); }).status() == KG_CAPTURE);
}

static void native_graphs_go_in_and_out() {
  auto x = device.zeros<int>(1);
  cudaGraph_t plain =
      captured([&](cudaStream_t stream) { physics::add<<<1, 1, 0, stream>>>(x.data(), 1, 1); });
  auto imported = device.import(plain);
  CUDA(cudaGraphDestroy(plain));
  auto adopted = device.adopt(captured([&](cudaStream_t stream) {
    int* scratch;
    CUDA(cudaMallocAsync(&scratch, sizeof(int), stream));
    CUDA(cudaMemcpyAsync(scratch, x.data(), sizeof(int), cudaMemcpyDeviceToDevice, stream));
    physics::add<<<1, 1, 0, stream>>>(scratch, 1, 10);
    CUDA(cudaMemcpyAsync(x.data(), scratch, sizeof(int), cudaMemcpyDeviceToDevice, stream));
    CUDA(cudaFreeAsync(scratch, stream));
  }));
  kg::Graph both("both");
  both.import("one", imported).uses(kg::update(x));
  both.import("ten", adopted).uses(kg::update(x));
  kg::Graph g("loop");
  g.while_(x.lt(50), [&] { g.call(both); });
  g.compile(device).run();
  EXPECT(x.download() == Ints{55});

  auto once = both.compile(device);
  if (!has_cuda(device, 11, 6)) {
    return EXPECT(says(thrown_by([&] { once.export_(); }).what(), "`ten` needs the host"));
  }
  cudaGraphExec_t native;
  CUDA(cudaGraphInstantiateWithFlags(&native, once.export_().raw(), 0));
  CUDA(cudaGraphLaunch(native, nullptr));
  CUDA(cudaDeviceSynchronize());
  CUDA(cudaGraphExecDestroy(native));
  EXPECT(x.download() == Ints{66} && says(thrown_by([&] { once.run(); }).what(), "used up"));
}

static void probes_collect_samples_from_a_loop() {
  auto x = device.zeros<int>(1);
  auto probe = device.probe({"unused", "load"}, 10);
  kg::Graph g("probed");
  g.repeat(6, [&] { g.launch(device.kernel(load), kg::Shape::blocks(2, 32), kg::read(x), probe); });
  g.compile(device).run();
  auto samples = probe.take();
  kg_sample first = samples.get(0);
  EXPECT(samples.summary().dropped == 2 && samples.span("load").block(1).summary().count == 5);
  EXPECT(first.span == 1 && first.issued == UINT64_MAX &&
         first.arrived >= samples.cycles(kg::Mark::Arrived, 0));
  EXPECT(samples.multiprocessor(first.multiprocessor).cycles(kg::Mark::Arrived) > 0);
}

static void a_fault_is_traced_to_its_line() {
  auto x = device.zeros<int>(1);
  kg::Graph g("faulty");
  g.launch(device.kernel(poke), kg::Shape::single(), kg::write(x), 0);
  const size_t line = __LINE__ + 1;
  g.launch(device.kernel(poke), kg::Shape::single(), kg::write(x), 1LL << 40);
  g.fill(x, 0);
  auto error = thrown_by([&] { g.compile(device, kg::Options().locate_faults()).run(); });
  EXPECT(error.status() == KG_DRIVER && error.mistakes().at(0).line == line);
}

int main(int argc, char** argv) {
  std::string mode = argc > 1 ? argv[1] : "gpu";
  device = mode == "reference" ? kg::Device::reference() : kg::Device::cuda(0);
  globals_take_converted_arguments_and_errors_have_lines();
  if (mode == "fault") a_fault_is_traced_to_its_line();
  if (mode == "gpu") {
    a_run_follows_the_programs_stream_and_keeps_its_memory();
    captures_follow_parameters_and_options();
    native_graphs_go_in_and_out();
    probes_collect_samples_from_a_loop();
  }
  std::cout << "passed\n";
}
