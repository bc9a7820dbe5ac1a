// A stand-in for the two libraries of PyTorch's allocator: libc10 with PROFILER defined, and else
// libc10_cuda. It declares the one function between them as PyTorch does.
#include <cstddef>
#include <cstdint>

namespace c10 {
struct Device {
  int8_t type, index;
};
void reportMemoryUsageToProfiler(void* block, int64_t bytes, size_t allocated, size_t reserved, Device device);
}  // namespace c10

#ifdef PROFILER
extern "C" long profiled_bytes;
long profiled_bytes;

void c10::reportMemoryUsageToProfiler(void*, int64_t bytes, size_t allocated, size_t reserved, Device device) {
  if (allocated == 3 && reserved == 4 && device.type == 1 && device.index == 2) profiled_bytes += bytes;
}
#else
extern "C" void report(void* block, int64_t bytes) { c10::reportMemoryUsageToProfiler(block, bytes, 3, 4, {1, 2}); }
#endif
