// What the C++ test programs share.
#include <cstdlib>
#include <iostream>
#include <kerngraph.hpp>
#include <sstream>

namespace kg = kerngraph;

#define EXPECT(...) expect((__VA_ARGS__), __LINE__, #__VA_ARGS__)

inline void expect(bool holds, int line, const char* what) {
  if (holds) return;
  std::cerr << "line " << line << ": expected " << what
            << "\nthe latest error: " << kg_error_message() << '\n';
  std::exit(1);
}

template <class E = kg::Error, class F>
E thrown_by(F call, kg::Site at = kg::here()) {
  try {
    call();
  } catch (const E& thrown) {
    return thrown;
  }
  expect(false, static_cast<int>(at.line), "an exception");
  std::abort();
}

template <class T>
bool says(const T& printed, const std::string& words) {
  std::ostringstream text;
  text << printed;
  return text.str().find(words) != std::string::npos;
}

inline bool has_cuda(const kg::Device& device, uint32_t major_version, uint32_t minor_version) {
  auto info = device.info();
  return std::pair(info.driver_major, info.driver_minor) >= std::pair(major_version, minor_version);
}
