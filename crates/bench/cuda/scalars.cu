// The scalar steps of loops whose vector work is done by libraries.
#pragma once

// `steps` gets the step length and its negative.
extern "C" __global__ void step_length(const double* rr, const double* pq, double* steps) {
  steps[0] = *rr / *pq;
  steps[1] = -steps[0];
}

__device__ inline void advance(double* rr, const double* next, double* beta) {
  *beta = *next / *rr;
  *rr = *next;
}

extern "C" __global__ void turn(double* rr, const double* next, double* beta) { advance(rr, next, beta); }

extern "C" __global__ void store_is_below(const double* y, double end, unsigned* more) { *more = *y < end; }
