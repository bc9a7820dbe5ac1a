// One call for a graph that exists. Each graph is compared with a second one that is launched as it is.
#include <functional>
#include <list>

#include "built.cuh"

constexpr int N = 1024;
using Handle = cudaGraphConditionalHandle;

__global__ void scale(float* x, float by) { x[blockIdx.x * blockDim.x + threadIdx.x] *= by; }
__global__ void shift(float* x, float by) { x[blockIdx.x * blockDim.x + threadIdx.x] += by; }
__global__ void mix(const float* a, const float* b, float* x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  x[i] = a[(i + 300) % N] - b[i] / 3;
}
__global__ void go_on(int* trips, int most, Handle handle) {
  if (++*trips % most == 0) cudaGraphSetConditional(handle, 0);
}
__global__ void choose(const int* trips, int arms, Handle handle) { cudaGraphSetConditional(handle, *trips % arms); }

// A native graph, built as NVIDIA's guide does it.
struct Native {
  cudaStream_t stream, side;
  cudaEvent_t event;
  cudaGraph_t graph;
  float *x, *y, *z;
  int* trips;
  std::list<cudaGraphNodeParams> params;
  std::vector<kg::ConditionalNode> conditionals;
  std::list<std::pair<cudaGraph_t, std::function<void()>>> bodies;

  explicit Native(void (*steps)(Native&)) {
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaEventCreate(&event);
    cudaMalloc(&x, (3 * N + 1) * sizeof *x);
    cudaMemset(x, 0, (3 * N + 1) * sizeof *x);
    cudaDeviceSynchronize();
    y = x + N, z = y + N, trips = reinterpret_cast<int*>(z + N);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    steps(*this);
    cudaStreamEndCapture(stream, &graph);
    for (auto& [body, fill] : bodies) {
      cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal);
      fill();
      cudaStreamEndCapture(stream, &body);
    }
    EXPECT(cudaGetLastError() == cudaSuccess);
  }

  Handle handle(int initial) {
    cudaStreamCaptureStatus status;
    cudaGraph_t capturing;
    Handle made;
    cudaStreamGetCaptureInfo(stream, &status, nullptr, &capturing);
    cudaGraphConditionalHandleCreate(&made, capturing, initial > 0, initial < 0 ? 0 : cudaGraphCondAssignDefault);
    return made;
  }

  void add(cudaGraphConditionalNodeType type, Handle handle, int initial, std::vector<std::function<void()>> arms) {
    auto& added = params.emplace_back(cudaGraphNodeParams{cudaGraphNodeTypeConditional});
    added.conditional.handle = handle, added.conditional.type = type, added.conditional.size = arms.size();
    cudaStreamCaptureStatus status;
    cudaGraph_t capturing;
    const cudaGraphNode_t* last;
    size_t count;
    cudaGraphNode_t node;
    cudaStreamGetCaptureInfo(stream, &status, nullptr, &capturing, &last, nullptr, &count);
    cudaGraphAddNode(&node, capturing, last, nullptr, count, &added);
    cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1, cudaStreamSetCaptureDependencies);
    conditionals.emplace_back(node, added, initial);
    for (size_t arm = 0; arm < arms.size(); arm++) bodies.emplace_back(added.conditional.phGraph_out[arm], arms[arm]);
  }

  void wait(cudaStream_t waiter, cudaStream_t other) { cudaEventRecord(event, other), cudaStreamWaitEvent(waiter, event); }

  void chain() {
    shift<<<4, 256, 0, stream>>>(x, 1.25f);
    scale<<<4, 256, 0, stream>>>(x, 0.9f);
  }

  void fork() {
    wait(side, stream);
    shift<<<4, 256, 0, stream>>>(y, 0.3f);
    mix<<<4, 256, 0, side>>>(x, x, z);
    wait(stream, side);
    mix<<<4, 256, 0, stream>>>(y, z, x);
    wait(side, stream);
    scale<<<4, 256, 0, side>>>(z, 1.1f);
  }

  std::vector<float> result() {
    std::vector<float> all(3 * N + 1);
    cudaMemcpy(all.data(), x, all.size() * sizeof *x, cudaMemcpyDefault);
    return all;
  }
};

// `words` are expected in the plan, if the driver lets kernels be recovered.
static void compare(const kg::Device& device, void (*steps)(Native&), const char* words, bool passes_bodies = true) {
  Native plain(steps);
  cudaGraphExec_t executable;
  EXPECT(cudaGraphInstantiate(&executable, plain.graph, 0) == cudaSuccess);
  for (int run = 0; run < 3; run++) cudaGraphLaunch(executable, plain.stream);
  EXPECT(cudaDeviceSynchronize() == cudaSuccess);
  for (const auto& options : {unfused(), fused_at_once()}) {
    Native ours(steps);
    if (!passes_bodies) ours.conditionals.clear();
    auto optimized = kg::optimize(device, ours.graph, ours.conditionals, options);
    cudaGraphDestroy(ours.graph);
    for (int run = 0; run < 3; run++) optimized.run_within(kg::Seconds(20));
    CHECK(optimized.plan(), same_bits(ours.result(), plain.result()));
    CHECK(optimized.plan(), !recovers(device) || says(optimized.plan(), words));
    CHECK(optimized.plan(), !recovers(device) || says(optimized.plan(), "as it is") == !passes_bodies);
  }
}

static void a_chain_and_a_fork(const kg::Device& device) {
  compare(device, [](Native& n) { n.chain(), n.chain(); }, "scale");
  compare(device, [](Native& n) { n.chain(), n.fork(), n.wait(n.stream, n.side); }, "mix");
}

static void loop(Native& n) {
  Handle more = n.handle(1);
  n.add(cudaGraphCondTypeWhile, more, 1, {[&n, more] { n.chain(), go_on<<<1, 1, 0, n.stream>>>(n.trips, 37, more); }});
  scale<<<4, 256, 0, n.stream>>>(n.x, 3);
}

static void a_while_node(const kg::Device& device) {
  compare(device, loop, "guarded:");
  compare(device, loop, "a conditional node was not passed along", false);
}

static void a_while_node_whose_body_ends_in_a_fork(const kg::Device& device) {
  compare(device, [](Native& n) {
    Handle more = n.handle(1);
    n.add(cudaGraphCondTypeWhile, more, 1, {[&n, more] {
      n.fork();
      go_on<<<1, 1, 0, n.stream>>>(n.trips, 11, more);
      n.wait(n.stream, n.side);
    }});
    n.chain();
  }, "guarded:");
}

static void branches_inside_a_while_node(const kg::Device& device) {
  compare(device, [](Native& n) {
    Handle more = n.handle(1);
    n.add(cudaGraphCondTypeWhile, more, 1, {[&n, more] {
      Handle odd = n.handle(-1), third = n.handle(-1);
      auto add = [&n](float by) { return [&n, by] { shift<<<4, 256, 0, n.stream>>>(n.x, by); }; };
      choose<<<1, 1, 0, n.stream>>>(n.trips, 2, odd);
      n.add(cudaGraphCondTypeIf, odd, -1, {[&n] { n.chain(); }, add(7)});
      choose<<<1, 1, 0, n.stream>>>(n.trips, 4, third);
      n.add(cudaGraphCondTypeSwitch, third, -1, {add(1), add(20), add(300)});
      go_on<<<1, 1, 0, n.stream>>>(n.trips, 13, more);
    }});
  }, "switch 2");
}

int main() {
  return run_all(kg::Device::cuda(0), a_chain_and_a_fork, a_while_node, a_while_node_whose_body_ends_in_a_fork,
                 branches_inside_a_while_node);
}
