// Thrust's exceptions from inside a capture. With the argument `reference` it checks only what needs
// no GPU, and with `time` it also times an eager reduction.
#include <thrust/execution_policy.h>
#include <thrust/fill.h>
#include <thrust/reduce.h>
#include <thrust/system_error.h>

#include "expect.hpp"

struct OutOfScratch : std::bad_alloc {};

// Only a GPU can break a capture, so this gives the header the exception and the diagnosis itself.
template <class E>
static void fail_a_capture_with(E exception) {
  auto lambda = [&](kg_call&) { throw exception; };
  kg_call call{};
  EXPECT(kg::impl::invoke<decltype(lambda)>(&lambda, &call) == KG_CALLBACK);
  void* cause = kg_error_cause(kg::impl::destroy<std::exception_ptr>);
  kg::impl::rethrow_explained(*static_cast<std::exception_ptr*>(cause), "the diagnosis");
}

static void an_exception_keeps_its_type_and_gains_the_diagnosis() {
  const int code = cudaErrorStreamCaptureUnsupported;
  auto waited = thrown_by<thrust::system_error>([&] {
    fail_a_capture_with(thrust::system_error(code, thrust::cuda_category(), "no wait"));
  });
  EXPECT(waited.code().value() == code);
  EXPECT(says(waited.what(), "the diagnosis\nthe lambda threw: no wait: cudaErrorStreamCapture"));

  std::string text;
  try {
    fail_a_capture_with(thrust::system::detail::bad_alloc("no cudaMalloc"));
  } catch (const std::bad_alloc& error) {
    text = error.what();
  }
  EXPECT(says(text, "the diagnosis") && says(text, "no cudaMalloc"));

  thrown_by<OutOfScratch>([] { fail_a_capture_with(OutOfScratch()); });
  EXPECT(thrown_by<int>([] { fail_a_capture_with(7); }) == 7);
}

static void an_exception_that_broke_no_capture_keeps_its_text(const kg::Device& device) {
  const thrust::system_error original(cudaErrorInvalidValue, thrust::cuda_category(), "mine");
  kg::Graph g("throws");
  g.capture("step", [copy = original](cudaStream_t) { throw copy; });
  auto back = thrown_by<thrust::system_error>([&] { g.compile(device).run(); });
  EXPECT(std::string(back.what()) == original.what());
}

// The text of the exception with which a capture fails, or nothing if it runs.
template <class F>
static std::string failure_of(const kg::Device& device, const kg::Buffer<int>& x, F enqueue) {
  kg::Graph g("thrust");
  const int line = __LINE__ + 1;
  g.capture("algorithm", kg::update(x), enqueue);
  try {
    g.compile(device).run();
  } catch (const std::exception& error) {
    EXPECT(says(error.what(), "thrust.cu:" + std::to_string(line)));
    return error.what();
  }
  return {};
}

static void waiting_is_diagnosed(const kg::Device& device) {
  using thrust::cuda::par, thrust::cuda::par_nosync;
  const int n = 1 << 16;
  auto x = device.zeros<int>(n);
  auto waits = [=](cudaStream_t s, int* x) { thrust::fill(par.on(s), x, x + n, 1); };
  auto queues = [=](cudaStream_t s, int* x) { thrust::fill(par_nosync.on(s), x, x + n, 2); };
  const std::string text = failure_of(device, x, waits);
  EXPECT(says(text, "`algorithm`") && says(text, "par_nosync"));
  EXPECT(failure_of(device, x, queues).empty() && x.download() == std::vector<int>(n, 2));
}

// The microseconds of a trip in the quickest of some runs, with the default pool at this threshold.
static double trip_time(kg::Executable& loop, int trips, uint64_t threshold) {
  cudaMemPool_t pool;
  EXPECT(cudaDeviceGetDefaultMemPool(&pool, 0) == cudaSuccess);
  EXPECT(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold) == cudaSuccess);
  double least = 1e9;
  for (int run = 0; run < 10; run++) {
    auto start = std::chrono::steady_clock::now();
    loop.run();
    least = std::min(least, kg::Seconds(std::chrono::steady_clock::now() - start).count());
  }
  uint64_t after = 1;
  cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &after);
  EXPECT(after == threshold);
  return 1e6 * least / trips;
}

static void an_eager_reduction_needs_no_raised_threshold(const kg::Device& device) {
  const int n = 1 << 16, trips = 200;
  auto x = device.upload(std::vector<int>(n, 1));
  int sum = 0, left = 0;
  kg::Graph g("reduce");
  g.host("start", [&] { left = trips; });
  // The host waits for the stream before each test, after Thrust has freed its scratch memory.
  g.while_(kg::Condition::host("more", [&] { return left-- > 0; }), [&] {
    g.capture_with("sum", kg::CaptureOptions().eager(), kg::read(x),
                   [&](cudaStream_t s, const int* it) {
                     sum = thrust::reduce(thrust::cuda::par_nosync.on(s), it, it + n);
                   });
  });
  auto loop = g.compile(device);
  const double plain = trip_time(loop, trips, 0), raised = trip_time(loop, trips, UINT64_MAX);
  std::cout << "a trip takes " << plain << " us, and " << raised << " with the threshold raised\n";
  EXPECT(sum == n && plain < 1.5 * raised);
}

int main(int argc, char** argv) {
  const bool on_gpu = argc < 2 || std::string(argv[1]) != "reference";
  auto device = on_gpu ? kg::Device::cuda(0) : kg::Device::reference();
  an_exception_keeps_its_type_and_gains_the_diagnosis();
  an_exception_that_broke_no_capture_keeps_its_text(device);
  if (on_gpu) waiting_is_diagnosed(device);
  if (argc > 1 && std::string(argv[1]) == "time") an_eager_reduction_needs_no_raised_threshold(device);
  std::cout << "passed\n";
}
