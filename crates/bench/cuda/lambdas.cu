// Device lambdas that hold a time step by value, and the baseline that gives them a new one.
#include "baseline.cuh"

constexpr unsigned THREADS = 256;

template <class Body> __global__ void for_each(unsigned n, Body body) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) body(i);
}

// Queues stage number `stage` of a time step. Both sides call this.
extern "C" void queue_stage(cudaStream_t stream, float* x, unsigned n, unsigned stage, float dt) {
  float target = stage % 7;
  for_each<<<(n + THREADS - 1) / THREADS, THREADS, 0, stream>>>(
      n, [=] __device__(unsigned i) { x[i] = fmaf(dt, target - x[i], x[i]); });
}

// Inputs: the number of stages, and the elements. A run's input is the bits of the time step.
class CaptureAgain : public Baseline {
 public:
  explicit CaptureAgain(const Bytes* inputs)
      : stages(inputs[0].number()), n(inputs[1].size / sizeof(float)), x(upload<float>(inputs[1])) {
    outputs = {x};
    build([&] { queue_stages(0); });
  }

  void run(unsigned bits) override {
    float dt;
    memcpy(&dt, &bits, sizeof dt);
    cudaGraph_t again;
    cudaGraphExecUpdateResultInfo outcome;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    queue_stages(dt);
    CHECK(cudaStreamEndCapture(stream, &again));
    CHECK(cudaGraphExecUpdate(executable, again, &outcome));
    CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaGraphDestroy(again));
    CHECK(cudaStreamSynchronize(stream));
  }

 private:
  unsigned stages, n;
  float* x;

  void queue_stages(float dt) {
    for (unsigned stage = 0; stage < stages; stage++) queue_stage(stream, x, n, stage, dt);
  }
};
EXPORT(CaptureAgain)
