// The baselines that need only the CUDA runtime.
#include "baseline.cuh"
#include "kernels.cu"

using Handle = cudaGraphConditionalHandle;

static const Kernels KERNELS = {NAMED(bump), NAMED(store_goes_on)};
EXPORT_KERNELS(KERNELS)

// The baselines whose work is `bump`. The first input is its grid, and the output is its buffer.
struct Bumps : Baseline {
  unsigned grid;
  unsigned* x;

  explicit Bumps(const Bytes* inputs) : grid(inputs[0].number()), x(zeros<unsigned>(grid * THREADS)) { outputs = {x}; }

  void work() { bump<<<grid, THREADS, 0, stream>>>(x, 1); }

  void build_chain(unsigned length) {
    build([&] {
      for (unsigned i = 0; i < length; i++) work();
    });
  }
};

struct Chain : Bumps {
  explicit Chain(const Bytes* inputs) : Bumps(inputs) { build_chain(inputs[1].number()); }
};
EXPORT(Chain)

// The work is `bump_from_neighbours`, there and back again, so that no two kernels can be fused.
struct Stencils : Bumps {
  unsigned* y = zeros<unsigned>(grid * THREADS);

  using Bumps::Bumps;

  void sweep(size_t step) { bump_from_neighbours<<<grid, THREADS, 0, stream>>>(step % 2 ? y : x, step % 2 ? x : y); }
};

struct StencilChain : Stencils {
  explicit StencilChain(const Bytes* inputs) : Stencils(inputs) {
    build([&] {
      for (unsigned i = 0; i < inputs[1].number(); i++) sweep(i);
    });
  }
};
EXPORT(StencilChain)

// The inputs are the state, the number of steps and their length.
struct RungeKutta : Baseline {
  explicit RungeKutta(const Bytes* inputs) {
    unsigned n = inputs[0].size / sizeof(float2), grid = n / THREADS;
    float dt = *static_cast<const float*>(inputs[2].data);
    float2 *y = upload<float2>(inputs[0]), *at = zeros<float2>(n), *k[4];
    for (float2*& one : k) one = zeros<float2>(n);
    outputs = {y};
    build([&] {
      for (unsigned step = 0; step < inputs[1].number(); step++) {
        slope<<<grid, THREADS, 0, stream>>>(y, k[0], n);
        for (int i = 0; i < 3; i++) {
          stage<<<grid, THREADS, 0, stream>>>(y, k[i], at, i < 2 ? 0.5f * dt : dt, n);
          slope<<<grid, THREADS, 0, stream>>>(at, k[i + 1], n);
        }
        combine<<<grid, THREADS, 0, stream>>>(y, k[0], k[1], k[2], k[3], dt, n);
      }
    });
  }
};
EXPORT(RungeKutta)

// Making the chain is what is timed. It runs when its result is read.
struct Build : Bumps {
  using Bumps::Bumps;

  void run(unsigned length) override { build_chain(length); }

  void read(unsigned output, Bytes to) override {
    launch_and_wait();
    destroy_graph();
    Bumps::read(output, to);
  }
};
EXPORT(Build)

// A chain whose middle kernel adds the run's input.
struct Set : Bumps {
  cudaGraphNode_t middle;

  explicit Set(const Bytes* inputs) : Bumps(inputs) {
    unsigned length = inputs[1].number();
    build([&] {
      for (unsigned i = 0; i < length; i++) {
        work();
        if (i == length / 2) middle = capturing().last[0];
      }
    });
  }

  void run(unsigned by) override {
    void* args[] = {&x, &by};
    cudaKernelNodeParams params = {reinterpret_cast<void*>(bump), grid, THREADS, 0, args, nullptr};
    CHECK(cudaGraphExecKernelNodeSetParams(executable, middle, &params));
    launch_and_wait();
  }
};
EXPORT(Set)

struct HostNodes : Bumps {
  unsigned length, calls = 0;

  explicit HostNodes(const Bytes* inputs) : Bumps(inputs), length(inputs[1].number()) {
    build([&] {
      for (unsigned i = 0; i < length; i++) {
        work();
        CHECK(cudaLaunchHostFunc(stream, [](void* calls) { ++*static_cast<unsigned*>(calls); }, &calls));
      }
    });
  }

  void run(unsigned) override {
    calls = 0;
    launch_and_wait();
    if (calls != length) throw std::runtime_error("wrong number of host calls");
  }
};
EXPORT(HostNodes)

__global__ void set_is_taken(const unsigned* x, unsigned decision, Handle handle) {
  cudaGraphSetConditional(handle, is_taken(x, decision));
}

struct IfNodes : Bumps {
  explicit IfNodes(const Bytes* inputs) : Bumps(inputs) {
    build([&] {
      for (unsigned i = 0; i < inputs[1].number(); i++) {
        Handle handle = new_handle(-1);
        set_is_taken<<<1, 1, 0, stream>>>(x, i, handle);
        add_conditional(handle, cudaGraphCondTypeIf);
      }
    });
  }

  void conditional_body(Handle) override { work(); }
};
EXPORT(IfNodes)

// The loops: the further inputs are the trips of even and of odd runs.
struct Trips : Bumps {
  unsigned even, odd;
  uint2* state = zeros<uint2>(1);

  explicit Trips(const Bytes* inputs) : Bumps(inputs), even(inputs[1].number()), odd(inputs[2].number()) {}
};

__global__ void set_goes_on(const unsigned* x, uint2* state, unsigned even, unsigned odd, Handle handle) {
  if (!goes_on(x, state, even, odd)) cudaGraphSetConditional(handle, 0);
}

struct WhileNode : Trips {
  explicit WhileNode(const Bytes* inputs) : Trips(inputs) {
    build([&] { add_conditional(new_handle(1), cudaGraphCondTypeWhile); });
  }

  void conditional_body(Handle handle) override {
    work();
    set_goes_on<<<1, 1, 0, stream>>>(x, state, even, odd, handle);
  }
};
EXPORT(WhileNode)

struct HostLoop : Trips {
  unsigned *more = zeros<unsigned>(1), *seen = nullptr;

  explicit HostLoop(const Bytes* inputs) : Trips(inputs) {
    CHECK(cudaMallocHost(&seen, sizeof *seen));
    build([&] {
      work();
      store_goes_on<<<1, 1, 0, stream>>>(x, state, even, odd, more);
    });
  }

  ~HostLoop() override { cudaFreeHost(seen); }

  void run(unsigned) override {
    do {
      CHECK(cudaGraphLaunch(executable, stream));
      CHECK(cudaMemcpyAsync(seen, more, sizeof *seen, cudaMemcpyDeviceToHost, stream));
      CHECK(cudaStreamSynchronize(stream));
    } while (*seen);
  }
};
EXPORT(HostLoop)

// `check`, which also counts the iterations and ends the loop.
__global__ void check_and_set(unsigned blocks, const double* rz_parts, const double* rr_parts, double* rz, double* rr,
                              double small_enough, unsigned limit, bool first, unsigned long long* iterations,
                              Handle handle) {
  unsigned long long done = first || threadIdx.x ? 0 : *iterations + 1;
  double squares = store_totals(blocks, rz_parts, rr_parts, rz, rr);
  if (threadIdx.x) return;
  *iterations = done;
  if (!(squares > small_enough) || done >= limit) cudaGraphSetConditional(handle, 0);
}

// The inputs and outputs are in the order of `src/cases/cg.rs`. A side of 0 stands for a matrix.
struct ConjugateGradient : Baseline {
  unsigned n, blocks, limit, side;
  double small_enough;
  double *b, *inverse, *values = nullptr;
  unsigned *starts = nullptr, *columns = nullptr;
  double *x = zeros<double>(n), *r = zeros<double>(n), *p = zeros<double>(n), *q = zeros<double>(n);
  double *pq_parts = zeros<double>(blocks), *rz_parts = zeros<double>(blocks), *rr_parts = zeros<double>(blocks);
  double *rz = zeros<double>(1), *rr = zeros<double>(1);
  unsigned long long* iterations = zeros<unsigned long long>(1);

  explicit ConjugateGradient(const Bytes* inputs)
      : n(inputs[4].size / sizeof(double)),
        blocks(inputs[0].number()),
        limit(inputs[1].number()),
        side(inputs[2].number()),
        small_enough(*static_cast<const double*>(inputs[3].data)),
        b(upload<double>(inputs[4])),
        inverse(upload<double>(inputs[5])) {
    if (!side) {
      starts = upload<unsigned>(inputs[6]);
      columns = upload<unsigned>(inputs[7]);
      values = upload<double>(inputs[8]);
    }
    outputs = {x, rr, iterations};
    build([&] {
      Handle handle = new_handle(1);
      start<<<blocks, THREADS, 0, stream>>>(n, b, inverse, x, r, p, rz_parts, rr_parts);
      end_iteration(true, handle);
      add_conditional(handle, cudaGraphCondTypeWhile);
    });
  }

  void conditional_body(Handle handle) override {
    if (side) {
      apply_grid<<<blocks, THREADS, 0, stream>>>(side, p, q, pq_parts);
    } else {
      apply<<<blocks, THREADS, 0, stream>>>(n, starts, columns, values, p, q, pq_parts);
    }
    descend<<<blocks, THREADS, 0, stream>>>(n, rz, pq_parts, p, q, inverse, x, r, rz_parts, rr_parts);
    turn<<<blocks, THREADS, 0, stream>>>(n, rz, rz_parts, r, inverse, p);
    end_iteration(false, handle);
  }

  void end_iteration(bool first, Handle handle) {
    check_and_set<<<1, THREADS, 0, stream>>>(blocks, rz_parts, rr_parts, rz, rr, small_enough, limit, first,
                                             iterations, handle);
  }
};
EXPORT(ConjugateGradient)

#include "timers.cuh"
