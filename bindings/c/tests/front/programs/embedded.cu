// Decisions and warnings as data, and executables inside the program's own graphs. With the argument
// `reference` it checks only what needs no GPU.
#include "expect.hpp"

#define CUDA(call) EXPECT((call) == cudaSuccess)

__global__ void add(int* x, int amount) { *x += amount; }

static kg::Device device;

static void a_region_on_the_host_has_a_reason_and_can_be_forbidden() {
  auto x = device.zeros<int>(1);
  kg::Graph g("host");
  auto body = [&] { g.host("finish", kg::update(x), [](kg::Slice<int> it) { it[0] = 3; }); };
  const size_t line = __LINE__ + 1;
  g.while_(x.lt(3), body);
  auto decisions = g.compile(device).decisions();
  EXPECT(decisions.size() == 1 && decisions[0].line == line && decisions[0].cause == "finish");
  EXPECT(decisions[0].form == "host-driven" && decisions[0].reason == "host-step");
  auto error = thrown_by([&] { g.compile(device, kg::Options().forbid_host_regions()); });
  EXPECT(error.status() == KG_GRAPH && error.mistakes().at(0).code == "host-driven");
}

static void a_warning_has_a_code() {
  auto module = device.compile("__global__ void set(int* x) { *x = 1; }");
  auto x = device.zeros<int>(1);
  kg::Graph g("misdeclared");
  g.launch(module.kernel("set").with_twin([](kg::Slice<const int>) {}), kg::Shape::single(),
           kg::read(x));
  auto executable = g.compile(device, kg::Options().quiet());
  auto warnings = executable.warnings();
  EXPECT(warnings.size() == 1 && warnings[0].code == "undeclared-write");
  EXPECT(thrown_by([&] { executable.add_to_graph(nullptr); }).status() == KG_INVALID_INPUT);
}

static void a_value_that_would_stand_still_is_named() {
  auto x = device.zeros<int>(1);
  int offset = 0;
  kg::Graph g("draws");
  g.capture("draw", kg::update(x),
            [&](cudaStream_t stream, int* it) { add<<<1, 1, 0, stream>>>(it, offset++); });
  auto warnings = g.compile(device, kg::Options().check_captures().quiet()).warnings();
  EXPECT(offset == 2 && warnings.size() == (has_cuda(device, 12, 4) ? 1 : 0));
  for (auto& it : warnings) EXPECT(it.code == "frozen-value" && says(it.message, "argument 2"));
}

static void a_copy_to_an_array_is_no_silent_fall_to_the_host() {
  auto x = device.zeros<int>(1);
  auto format = cudaCreateChannelDesc<int>();
  cudaArray_t array;
  CUDA(cudaMallocArray(&array, &format, 1, 1));
  kg::Graph g("array");
  g.while_(x.lt(3), [&] {
    g.capture("store", kg::update(x), [=](cudaStream_t stream, int* it) {
      add<<<1, 1, 0, stream>>>(it, 1);
      return cudaMemcpy2DToArrayAsync(array, 0, 0, it, 4, 4, 1, cudaMemcpyDeviceToDevice, stream);
    });
  });
  auto executable = g.compile(device, kg::Options().quiet());
  auto loop = executable.decisions().at(0);
  EXPECT(loop.form == "host-driven" && loop.reason == "array-copy" && loop.cause == "store");
  EXPECT(executable.warnings().size() == (has_cuda(device, 12, 4) ? 1 : 0));
  CUDA(cudaFreeArray(array));
}

static void a_loop_joins_a_capture_and_a_graph() {
  auto x = device.zeros<int>(1);
  kg::Graph g("count");
  auto limit = g.param<int>("limit", 10);
  g.while_(x.lt(limit), [&] { g.launch(device.kernel(add), kg::Shape::single(), kg::update(x), 3); });
  auto executable = g.compile(device);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t instance;
  CUDA(cudaStreamCreate(&stream));
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  if (has_cuda(device, 12, 4)) {
    executable.launch(stream);
  } else {
    EXPECT(says(thrown_by([&] { executable.launch(stream); }).what(), "need CUDA 12.4"));
  }
  CUDA(cudaStreamEndCapture(stream, &graph));
  if (has_cuda(device, 12, 4)) {
    executable.set(limit, 100);
    EXPECT(executable.add_to_graph(graph) != nullptr);
  }
  executable = {};
  CUDA(cudaGraphInstantiate(&instance, graph, 0));
  CUDA(cudaGraphDestroy(graph));
  CUDA(cudaGraphLaunch(instance, stream));
  CUDA(cudaStreamSynchronize(stream));
  EXPECT(x.download()[0] == (has_cuda(device, 12, 4) ? 102 : 0));
  CUDA(cudaGraphExecDestroy(instance));
}

int main(int argc, char** argv) {
  const bool on_gpu = argc < 2 || std::string(argv[1]) != "reference";
  device = on_gpu ? kg::Device::cuda(0) : kg::Device::reference();
  a_region_on_the_host_has_a_reason_and_can_be_forbidden();
  a_warning_has_a_code();
  if (on_gpu) {
    a_value_that_would_stand_still_is_named();
    a_copy_to_an_array_is_no_silent_fall_to_the_host();
    a_loop_joins_a_capture_and_a_graph();
  }
  std::cout << "passed\n";
}
