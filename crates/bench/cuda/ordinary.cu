// The baseline of the ordinary graphs: a captured graph, with a while node or if nodes where needed.
#include <algorithm>
#include <cstring>

#include "baseline.cuh"
#include "ordinary_kernels.cu"

using Handle = cudaGraphConditionalHandle;

__global__ void set_another_trip(const float* x, unsigned* state, const unsigned* schedule, unsigned runs,
                                 Handle handle) {
  if (!takes_another_trip(x, state, schedule, runs)) cudaGraphSetConditional(handle, 0);
}

__global__ void set_takes_branch(const float* x, unsigned decision, Handle handle) {
  cudaGraphSetConditional(handle, takes_branch(x, decision));
}

static const Kernels KERNELS = {
    NAMED(elementwise), NAMED(bias_add),   NAMED(rms_mix),       NAMED(grid_stride),  NAMED(stencil_2d),
    NAMED(stencil_3d),  NAMED(block_mean), NAMED(tiled_product), NAMED(sparse_sweep), NAMED(many_registers),
    NAMED(store_another_trip), NAMED(store_takes_branch),
};
EXPORT_KERNELS(KERNELS)

// The inputs, and the numbers that `run` takes, are as in `src/cases/ordinary/sides.rs`.
struct Ordinary : Baseline {
  enum Input { SETTINGS, KERNEL, SIZES, SCHEDULE, FIRST_TABLE };
  enum Structure : unsigned { CHAIN, BRANCHES, LOOP, ROTATING_LOOP };
  enum Command : unsigned { RUN, RESET };

  struct Settings {
    Structure structure;
    // The kernels of a chain or of a loop's body, or the decisions.
    unsigned count;
    unsigned elements, tables, check_blocks, grid[3], block[3];
  } settings;

  const void* kernel;
  std::vector<void*> tables;
  std::vector<int> sizes;
  float *x, *y;
  unsigned *state = zeros<unsigned>(2), *schedule, runs;
  u64* summary = zeros<u64>(3);

  explicit Ordinary(const Bytes* inputs) : runs(inputs[SCHEDULE].size / sizeof(unsigned)) {
    if (inputs[SETTINGS].size != sizeof settings) throw std::runtime_error("the settings have another size");
    memcpy(&settings, inputs[SETTINGS].data, sizeof settings);
    kernel = KERNELS.at(std::string(static_cast<const char*>(inputs[KERNEL].data), inputs[KERNEL].size));
    sizes.resize(inputs[SIZES].size / sizeof(int));
    std::copy_n(static_cast<const int*>(inputs[SIZES].data), sizes.size(), sizes.begin());
    schedule = upload<unsigned>(inputs[SCHEDULE]);
    for (unsigned i = 0; i < settings.tables; i++) tables.push_back(upload<unsigned>(inputs[FIRST_TABLE + i]));
    x = zeros<float>(settings.elements);
    y = zeros<float>(settings.elements);
    outputs = {summary};
    CHECK(cudaStreamSynchronize(stream));

    build([&] {
      if (settings.structure == CHAIN) {
        chain(settings.count);
      } else if (settings.structure == BRANCHES) {
        for (unsigned decision = 0; decision < settings.count; decision++) {
          Handle handle = new_handle(-1);
          set_takes_branch<<<1, 1, 0, stream>>>(x, decision, handle);
          add_conditional(handle, cudaGraphCondTypeIf);
        }
      } else {
        add_conditional(new_handle(1), cudaGraphCondTypeWhile);
      }
    });
    CHECK(cudaGetLastError());
  }

  void work(float* from, float* to) {
    std::vector<void*> args = {&from, &to};
    for (void*& table : tables) args.push_back(&table);
    for (int& size : sizes) args.push_back(&size);
    const unsigned *grid = settings.grid, *block = settings.block;
    CHECK(cudaLaunchKernel(kernel, dim3(grid[0], grid[1], grid[2]), dim3(block[0], block[1], block[2]), args.data(),
                           0, stream));
  }

  // An even number of kernels, so that the result is in `x`.
  void chain(unsigned kernels) {
    for (unsigned i = 0; i < kernels; i += 2) work(x, y), work(y, x);
  }

  void end_trip(const float* field, Handle handle) {
    set_another_trip<<<1, 1, 0, stream>>>(field, state, schedule, runs, handle);
  }

  void conditional_body(Handle handle) override {
    if (settings.structure == BRANCHES) {
      chain(2);
    } else if (settings.structure == LOOP) {
      chain(settings.count);
      end_trip(x, handle);
    } else {
      // A while node cannot swap two pointers, so its body is two trips. A run takes an even number.
      work(x, y), end_trip(y, handle);
      work(y, x), end_trip(x, handle);
    }
  }

  void run(unsigned command) override {
    if (command == RUN) return launch_and_wait();
    reset_field<<<settings.check_blocks, 256, 0, stream>>>(x, settings.elements, summary);
    CHECK(cudaStreamSynchronize(stream));
  }

  void read(unsigned output, Bytes to) override {
    summarize_field<<<settings.check_blocks, 256, 0, stream>>>(x, settings.elements, summary);
    Baseline::read(output, to);
  }
};
EXPORT(Ordinary)
