// The kernels of both sides. Where a kernel steers a loop or a branch, its work is in a function
// here: kerngraph's side stores the result, and the baseline hands it to `cudaGraphSetConditional`.
#include "../../kerngraph/examples/cg/kernels.cu"

extern "C" __global__ void bump(unsigned* x, unsigned by) { x[blockIdx.x * blockDim.x + threadIdx.x] += by; }

// Adds 1 to the greatest of an element and its neighbours. So it adds 1 where all are equal.
extern "C" __global__ void bump_from_neighbours(const unsigned* from, unsigned* to) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x, last = gridDim.x * blockDim.x - 1;
  to[i] = max(from[i], max(from[i ? i - 1 : 0], from[min(i + 1, last)])) + 1;
}

// The parts of a Runge-Kutta step for `n` pendulums, each of which has an angle and a velocity.
extern "C" __global__ void slope(const float2* y, float2* k, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float2 at = y[i];
  k[i] = make_float2(at.y, at.x * at.x * at.x * (1.f / 12) - at.x);
}

extern "C" __global__ void stage(const float2* y, const float2* k, float2* at, float dt, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) at[i] = make_float2(y[i].x + dt * k[i].x, y[i].y + dt * k[i].y);
}

extern "C" __global__ void combine(float2* y, const float2* k1, const float2* k2, const float2* k3, const float2* k4,
                                   float dt, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float2 a = k1[i], b = k2[i], c = k3[i], d = k4[i], old = y[i];
  float sixth = dt * (1.f / 6);
  y[i] = make_float2(old.x + sixth * (a.x + 2 * (b.x + c.x) + d.x), old.y + sixth * (a.y + 2 * (b.y + c.y) + d.y));
}

// Whether a loop around `bump` goes on. Runs take `even` and `odd` trips in turn. The state is the
// number of runs and the value that x had after the last, so no run needs a step to reset it.
__device__ inline bool goes_on(const unsigned* x, uint2* state, unsigned even, unsigned odd) {
  uint2 last = *state;
  bool more = *x - last.y < (last.x % 2 ? odd : even);
  if (!more) *state = make_uint2(last.x + 1, *x);
  return more;
}

extern "C" __global__ void store_goes_on(const unsigned* x, uint2* state, unsigned even, unsigned odd, unsigned* more) {
  *more = goes_on(x, state, even, odd);
}

// Whether a branch over `bump` is taken. Each decision needs the branch before it, and every other
// one is false.
__device__ inline bool is_taken(const unsigned* x, unsigned decision) { return *x % 2 == decision / 2 % 2; }

extern "C" __global__ void store_is_taken(const unsigned* x, unsigned decision, unsigned* taken) {
  *taken = is_taken(x, decision);
}

extern "C" __global__ void successor(const unsigned* from, unsigned* to) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = from[i] + 1;
}

// `apply` for the five-point Laplacian on a square grid, with no matrix in memory.
extern "C" __global__ void apply_grid(unsigned side, const double* p, double* q, double* pq_parts) {
  unsigned n = side * side;
  double pq = 0;
  FOR_EACH_ROW(i, n) {
    unsigned column = i % side;
    double across = (column > 0 ? p[i - 1] : 0) + (column < side - 1 ? p[i + 1] : 0);
    double down = (i >= side ? p[i - side] : 0) + (i < n - side ? p[i + side] : 0);
    double sum = 4 * p[i] - across - down;
    pq += p[i] * sum;
    q[i] = sum;
  }
  store_part(pq_parts, pq);
}
