// The kernels with which calibrate.rs measures a device.

extern "C" __global__ void empty() {}

// The least of the clock's next steps, in nanoseconds.
extern "C" __global__ void least_step(unsigned long long* least) {
  unsigned long long before, now, step = ~0ull;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#pragma unroll 1
  for (int steps = 0; steps < 32; steps++) {
    before = now;
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now == before);
    step = min(step, now - before);
  }
  *least = step;
}
