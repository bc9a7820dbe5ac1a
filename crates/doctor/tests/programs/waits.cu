// Host functions that wait for CUDA work and get away with it, and waits that report a fault.
#include <cooperative_groups.h>

#include <chrono>
#include <future>
#include <mutex>
#include <thread>

#include "driver_cases.cuh"

using namespace std::chrono_literals;

static CUstream inner;
static CUdeviceptr value;

static void prepare() {
  inner = new_stream();
  value = new_int();
  // Loading a kernel would wait for the host function.
  LAUNCH(plus_one, 1, 0, inner, &value, &value);
  OK(cuStreamSynchronize(inner));
}

static void queue_work() {
  std::this_thread::sleep_for(200ms);
  OK(cuCtxSetCurrent(context));
  LAUNCH(plus_one, 1, 0, inner, &value, &value);  // related
}

static void in_a_stream(CUhostFn function) {
  CUstream stream = new_stream();
  OK(cuLaunchHostFunc(stream, function, nullptr));  // related
  OK(cuStreamSynchronize(stream));
}

static void CUDA_CB joins_a_worker(void*) {
  std::thread([] {
    queue_work();
    OK(cuStreamSynchronize(inner));  // error[host-function-waits]
  }).join();
}

CASE(join_in_a_host_function) {
  prepare();
  fixed ? joins_a_worker(nullptr) : in_a_stream(joins_a_worker);
}

static std::mutex mutex;

static void CUDA_CB wants_the_mutex(void*) { std::lock_guard<std::mutex> held(mutex); }

CASE(mutex_held_across_a_wait) {
  prepare();
  CUstream stream = new_stream();
  if (!fixed) mutex.lock();
  OK(cuLaunchHostFunc(stream, wants_the_mutex, nullptr));
  queue_work();
  OK(cuStreamSynchronize(inner));  // error[host-function-waits]
  if (!fixed) mutex.unlock();
  OK(cuStreamSynchronize(stream));
}

static void CUDA_CB awaits_a_future(void*) {
  std::promise<void> done;
  std::thread worker([&] {
    queue_work();
    OK(cuStreamSynchronize(inner));  // note[host-function-waits]
    done.set_value();
  });
  done.get_future().wait();
  worker.join();
}

CASE(future_in_a_host_function) {
  prepare();
  fixed ? awaits_a_future(nullptr) : in_a_stream(awaits_a_future);
}

static void CUDA_CB sleeps(void*) { std::this_thread::sleep_for(500ms); }

// Neither twin has a fault.
CASE(work_beside_a_slow_host_function) {
  prepare();
  std::thread other([] {
    queue_work();
    OK(cuStreamSynchronize(inner));
  });
  in_a_stream(sleeps);
  other.join();
}

extern "C" __global__ void traps() { __trap(); }

CASE_ALONE(fault_seen_only_by_a_wait) {
  CUdeviceptr state = new_int();
  LAUNCH(plus_one, 1, 0, nullptr, &state, &state);
  if (!fixed) LAUNCH(traps, 1, 0, nullptr, nullptr);  // related
  OK_IF_FIXED(cuCtxSynchronize());  // error[device-fault]
}

// A missing barrier seldom faults, so the kernel traps as well.
extern "C" __global__ void __cluster_dims__(2, 1, 1) exchange(int* out) {
  __shared__ int own;
  auto cluster = cooperative_groups::this_cluster();
  own = cluster.block_rank();
  *out = *cluster.map_shared_rank(&own, cluster.block_rank() ^ 1);
  if (out) __trap();
}

CASE_ALONE(fault_of_a_cluster_kernel_in_a_graph) {
  CUstream stream = new_stream();
  CUdeviceptr out = new_int();
  begin(stream);
  LAUNCH(plus_one, 1, 0, stream, &out, &out);
  if (!fixed) LAUNCH(exchange, 2, 0, stream, &out);  // related
  OK(cuGraphLaunch(instantiate(end(stream)), stream));
  OK_IF_FIXED(cuStreamSynchronize(stream));  // error[device-fault]
}
