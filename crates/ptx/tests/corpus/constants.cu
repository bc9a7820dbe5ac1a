// Kernels that read the program's `__constant__` variables.
struct Filter {
    int taps;
    float weights[8];
};
__constant__ Filter filter;
__constant__ float4 offset;
__constant__ float even[4], odd[4];

extern "C" __global__ void direct(float *out) { out[threadIdx.x] = offset.x + offset.w; }

extern "C" __global__ void indexed(float *out) {
    float sum = 0;
    for (int i = 0; i < filter.taps; i++) sum += filter.weights[i] * (threadIdx.x + i);
    out[threadIdx.x] = sum + filter.weights[threadIdx.x % 8];
}

extern "C" __global__ void chosen(float *out) { out[threadIdx.x] = (threadIdx.x & 4 ? odd : even)[threadIdx.x % 4]; }

__device__ __noinline__ float element(const float *from, int i) { return from[i] + offset.y; }

extern "C" __global__ void passed(float *out) {
    out[threadIdx.x] = element(even, threadIdx.x % 4) + element(out + 32, 0);
}

extern "C" __global__ void with_tables(float *out) { out[threadIdx.x] = sinf(1e9f * threadIdx.x) + offset.z; }

extern "C" __global__ void looping(float *out) {
    for (int i = 0; i < filter.taps; i++) out[32 * i + threadIdx.x] = filter.weights[i];
}
