// What baselines are made of, and the C interface through which `src/baseline.rs` drives them.
#pragma once
#include <cuda_runtime.h>

#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#define CHECK(call)                                                                   \
  do {                                                                                \
    if (cudaError_t error = (call))                                                   \
      throw std::runtime_error(std::string(#call ": ") + cudaGetErrorString(error)); \
  } while (0)

// Host memory: an input of a baseline, or room for an output.
struct Bytes {
  void* data;
  size_t size;

  unsigned number() const { return *static_cast<const unsigned*>(data); }
};

// A baseline is constructed from its inputs. It has a stream and one graph, and owns its memory.
class Baseline {
 public:
  Baseline() { CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)); }

  virtual ~Baseline() {
    // A failure may have left a capture open, or an error behind. Neither must reach the next baseline.
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaGraph_t unfinished;
    cudaStreamIsCapturing(stream, &status);
    if (status != cudaStreamCaptureStatusNone) cudaStreamEndCapture(stream, &unfinished);
    destroy_graph();
    for (void* block : blocks) cudaFree(block);
    cudaStreamDestroy(stream);
    cudaGetLastError();
  }

  // What is timed.
  virtual void run(unsigned) { launch_and_wait(); }

  virtual void read(unsigned output, Bytes to) {
    CHECK(cudaMemcpyAsync(to.data, outputs.at(output), to.size, cudaMemcpyDefault, stream));
    CHECK(cudaStreamSynchronize(stream));
  }

  // Its graph, the latest conditional node in that, and the node's parameters.
  void native_graph(void** three) {
    CHECK(cudaStreamSynchronize(stream));
    three[0] = graph, three[1] = conditional, three[2] = &conditional_params;
  }

 protected:
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  std::vector<const void*> outputs;

  template <class T> T* zeros(size_t count) {
    void* block;
    CHECK(cudaMalloc(&block, count * sizeof(T)));
    blocks.push_back(block);
    CHECK(cudaMemsetAsync(block, 0, count * sizeof(T), stream));
    return static_cast<T*>(block);
  }

  template <class T> T* upload(Bytes from) {
    T* to = zeros<T>(from.size / sizeof(T));
    CHECK(cudaMemcpyAsync(to, from.data, from.size, cudaMemcpyDefault, stream));
    CHECK(cudaStreamSynchronize(stream));
    return to;
  }

  // Captures what `steps` puts on the stream, and instantiates it.
  template <class Steps> void build(Steps steps) {
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    steps();
    CHECK(cudaStreamEndCapture(stream, &graph));
    for (Body& body : bodies) {
      CHECK(cudaStreamBeginCaptureToGraph(stream, body.graph, nullptr, nullptr, 0, cudaStreamCaptureModeThreadLocal));
      conditional_body(body.handle);
      CHECK(cudaStreamEndCapture(stream, &body.graph));
    }
    bodies.clear();
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
  }

  // Within `build`: a handle that each launch first sets to `initial`, or with -1 leaves alone.
  cudaGraphConditionalHandle new_handle(int initial) {
    cudaGraphConditionalHandle handle;
    CHECK(cudaGraphConditionalHandleCreate(&handle, capturing().graph, initial > 0,
                                           initial < 0 ? 0 : cudaGraphCondAssignDefault));
    return handle;
  }

  // Within `build`: adds a conditional node, whose body `conditional_body` puts on the stream.
  void add_conditional(cudaGraphConditionalHandle handle, cudaGraphConditionalNodeType type) {
    cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
    params.conditional.handle = handle;
    params.conditional.type = type;
    params.conditional.size = 1;
    Capture at = capturing();
    cudaGraphNode_t node;
#if CUDART_VERSION >= 13000
    CHECK(cudaGraphAddNode(&node, at.graph, at.last, nullptr, at.count, &params));
    CHECK(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1, cudaStreamSetCaptureDependencies));
#else
    CHECK(cudaGraphAddNode(&node, at.graph, at.last, at.count, &params));
    CHECK(cudaStreamUpdateCaptureDependencies(stream, &node, 1, cudaStreamSetCaptureDependencies));
#endif
    conditional = node;
    memcpy(&conditional_params, &params, sizeof params);
    bodies.push_back({params.conditional.phGraph_out[0], handle});
  }

  virtual void conditional_body(cudaGraphConditionalHandle) {}

  // The graph being captured, and the nodes that the next one will follow.
  struct Capture {
    cudaGraph_t graph;
    const cudaGraphNode_t* last;
    size_t count;
  };

  Capture capturing() {
    Capture at;
    cudaStreamCaptureStatus status;
#if CUDART_VERSION >= 13000
    CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &at.graph, &at.last, nullptr, &at.count));
#else
    CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &at.graph, &at.last, &at.count));
#endif
    return at;
  }

  void launch_and_wait() {
    CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));
  }

  void destroy_graph() {
    if (executable) cudaGraphExecDestroy(executable);
    if (graph) cudaGraphDestroy(graph);
    executable = nullptr;
    graph = nullptr;
  }

 private:
  struct Body {
    cudaGraph_t graph;
    cudaGraphConditionalHandle handle;
  };

  std::vector<void*> blocks;
  std::vector<Body> bodies;
  cudaGraphNode_t conditional = nullptr;
  cudaGraphNodeParams conditional_params = {};
};

// Each function of the interface returns null, or a message that lasts until the next call.
template <class Call> const char* failure_of(Call call) {
  static std::string message;
  try {
    call();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

// Lets Rust make a baseline by the name of its class.
#define EXPORT(Class)                                                          \
  extern "C" const char* open_##Class(const Bytes* inputs, Baseline** made) { \
    return failure_of([&] { *made = new Class(inputs); });                     \
  }

extern "C" const char* baseline_run(Baseline* baseline, unsigned input) {
  return failure_of([&] { baseline->run(input); });
}

extern "C" const char* baseline_read(Baseline* baseline, unsigned output, Bytes to) {
  return failure_of([&] { baseline->read(output, to); });
}

extern "C" const char* baseline_native_graph(Baseline* baseline, void** three) {
  return failure_of([&] { baseline->native_graph(three); });
}

// Lets Rust ask for the `CUfunction` of each kernel of a `Kernels` by its name.
using Kernels = std::map<std::string, const void*>;
#define NAMED(kernel) {#kernel, reinterpret_cast<const void*>(kernel)}
#define EXPORT_KERNELS(kernels)                                                         \
  extern "C" const char* kernel_function(const char* name, cudaFunction_t* function) { \
    return failure_of([&] { CHECK(cudaGetFuncBySymbol(function, kernels.at(name))); }); \
  }

extern "C" void baseline_close(Baseline* baseline) { delete baseline; }

extern "C" const char* free_device_memory(size_t* free) {
  size_t all;
  return failure_of([&] { CHECK(cudaMemGetInfo(free, &all)); });
}
