// What the programs about kernels that nvcc has built share.
#include <cuda_runtime.h>

#include <cstring>
#include <vector>

#include "expect.hpp"

// As EXPECT, but the program goes on, and prints `context` if it does not hold.
#define CHECK(context, ...) check((__VA_ARGS__), __LINE__, #__VA_ARGS__, context)

inline int failures = 0;

inline void check(bool holds, int line, const char* what, const std::string& context) {
  if (holds) return;
  std::cerr << "line " << line << ": expected " << what << '\n' << context << '\n';
  failures++;
}

template <class... Tests>
int run_all(const kg::Device& device, Tests... tests) {
  for (auto test : {tests...}) {
    try {
      test(device);
    } catch (const std::exception& error) {
      check(false, 0, "no exception", error.what());
    }
  }
  std::cout << (failures ? "failed\n" : "passed\n");
  return failures;
}

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0;
}

// An older driver cannot tell which kernels a module has, and then none is recovered.
inline bool recovers(const kg::Device& device) { return has_cuda(device, 12, 4); }

inline kg::Options unfused() { return kg::Options().optimization(KG_OPTIMIZE_FUSE, false); }
inline kg::Options fused_at_once() { return kg::Options().optimization(KG_OPTIMIZE_RETUNE, false); }
