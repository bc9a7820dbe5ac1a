// The kernels of the plan's `SteeringKernels`, which has their meanings. Each is launched as one thread.
#define STEERING_FUNCTIONS_ONLY
#include "steering.cuh"

// Nothing here steers a region.
__device__ __forceinline__ void give(u64, u32) {}

// The fields of the plan's `TermCode`.
enum : u32 { BYTES = 15, SIGNED = 1 << 4, AGAINST_ELEMENT = 1 << 5, OUTCOMES_SHIFT = 8, INFINITY_SHIFT = 16 };
enum : u32 { LESS, EQUAL, GREATER, UNORDERED };
constexpr u64 TOP = 1ull << 63;

__device__ __forceinline__ u64 at_top(u64 bits, u32 code) { return bits << (64 - 8 * (code & BYTES)); }

// A number that orders as the value does. The two zeros of a float get the same.
__device__ __forceinline__ long long ordered(u64 top, u32 code) {
  if (code >> INFINITY_SHIFT) return top & TOP ? -(long long)(top & ~TOP) : top;
  return code & SIGNED ? top : top ^ TOP;
}

__device__ __forceinline__ bool term(const void* left, const void* right, u64 constant, u32 code) {
  u64 a = at_top(load_bits(left, code & BYTES), code);
  u64 b = at_top(code & AGAINST_ELEMENT ? load_bits(right, code & BYTES) : constant, code);
  u64 infinity = (u64)(code >> INFINITY_SHIFT) << 48;
  long long x = ordered(a, code), y = ordered(b, code);
  bool is_nan = infinity && max(a & ~TOP, b & ~TOP) > infinity;
  u32 outcome = is_nan ? UNORDERED : x < y ? LESS : x == y ? EQUAL : GREATER;
  return code >> (OUTCOMES_SHIFT + outcome) & 1;
}

extern "C" __global__ void kg_compare(u32* result, const void* left, const void* right, u64 constant, u32 code,
                                      const void* left2, const void* right2, u64 constant2, u32 code2, u32 is_or) {
  bool first = term(left, right, constant, code), second = term(left2, right2, constant2, code2);
  *result = is_or ? first | second : first & second;
}

extern "C" __global__ void kg_read_size(u64* size, const void* element, u32 code, u64 most, u64 divisor, u32 step,
                                        volatile u64* report, volatile u32* cancel) {
  u32 spare = 64 - 8 * (code & BYTES);
  u64 top = load_bits(element, code & BYTES) << spare;
  bool is_negative = (code & SIGNED) && (top & TOP);
  u64 value = is_negative ? (u64)((long long)top >> spare) : top >> spare;
  if (!is_negative && value <= most) {
    *size = (value + divisor - 1) / divisor;
    return;
  }
  *size = 0;
  if (!report[0]) {
    report[1] = value, report[2] = is_negative, report[3] = most;
    __threadfence_system();
    report[0] = step + 1ull;
    __threadfence_system();
  }
  *cancel = CANCEL_OBEYED;
}

extern "C" __global__ void kg_count_down(u64* left) { --*left; }
