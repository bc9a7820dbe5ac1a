// The C++ header at work. The argument is `twins` or `nvrtc` for the reference device, or `gpu`.
#include <atomic>
#include <fstream>
#include <thread>

#include "expect.hpp"

using namespace std::chrono_literals;
using Ints = std::vector<int>;

struct Pair {
  const int* from;
  int* to;
};

struct Line {
  int slope, offset;
};

static const char* SOURCE = R"(
  struct Pair { const int* from; int* to; };
  struct Line { int slope, offset; };
  __device__ int tally;
  template <class T> __global__ void add(T* x, long n, T amount) { if (threadIdx.x < n) x[threadIdx.x] += amount; }
  __global__ void map(const int* from, int* to, Line line) { *to = *from * line.slope + line.offset; }
  __global__ void twice(Pair pair) { *pair.to = FACTOR * *pair.from; }
  __global__ void count() { tally++; }
)";

static std::string mode;
static kg::Device device;
static kg::Module module;
static kg::TypedKernel<int*, long, int> add;

template <class F>
static kg::Kernel kernel(const char* name, F twin) {
  return mode == "twins" ? device.twin_kernel(name, twin) : module.kernel(name).with_twin(twin);
}

static void launch_add(kg::Graph& g, const kg::View<int>& x, const kg::Operand<int>& amount) {
  g.launch(add, kg::Shape::linear(x.size()), kg::update(x), x.size(), amount);
}

static void buffers_rotate_and_branches_follow_the_trip() {
  auto map = kernel("map", [](kg::Slice<const int> from, kg::Slice<int> to, Line line) {
               to[0] = from[0] * line.slope + line.offset;
             }).typed<const int*, int*, Line>();
  auto now = device.upload<int>({1}), next = device.zeros<int>(1), late = device.zeros<int>(2);
  kg::Graph g("rotate");
  auto trips = g.param_in<int>("trips", 0, 9, 3);
  Ints seen;
  g.repeat(kg::Loop(trips + 2).rotate({now, next}), [&] {
    g.launch(map, kg::Shape::single(), kg::read(now), kg::write(next), Line{2, 1});
    g.if_else(
        g.trip_index().ge(2), [&] { launch_add(g, late.at(0), 1); },
        [&] { launch_add(g, late.at(1), 10); });
    g.emit("log", next, [&](kg::Slice<const int> values) { seen.push_back(values[0]); });
  });
  auto rotate = g.compile(device);
  rotate.run();
  EXPECT(now.download() == Ints{63} && late.download() == Ints{3, 20} &&
         seen == Ints{3, 7, 15, 31, 63});
  rotate.set(trips, 0);
  rotate.launch(device.stream()).wait();
  EXPECT(now.download() == Ints{255} && says(rotate.plan(KG_PLAN_DOT), "digraph"));
}

static void conditions_combine_and_sizes_come_from_the_device() {
  auto low = device.upload<int>({0}), high = device.upload<int>({5}), stop = device.zeros<int>(1);
  auto sums = device.zeros<int>(3);
  kg::Graph g("steer");
  g.while_(low.lt(high) & !stop, [&] {
    launch_add(g, low, 1);
    g.if_(low.eq(3) | low.gt(100), [&] { g.break_(); });
    launch_add(g, sums.at(0), 1);
  });
  g.repeat(kg::DeviceSize(high, 9, 2), [&] { launch_add(g, sums.at(1), 1); });
  g.launch(add, kg::Shape::linear_from({stop, 1}), kg::update(sums.at(2)), 1, 1);
  auto steer = g.compile(device);
  steer.run();
  EXPECT(low.download() == Ints{3} && sums.download() == Ints{2, 3, 0});
  stop.upload_at(0, {1});
  steer.run();
  EXPECT(low.download() == Ints{3} && sums.download() == Ints{2, 6, 1});
  high.upload_at(0, {10});
  EXPECT(says(thrown_by([&] { steer.run(); }).what(), "maximum of 9"));
}

// What cuda_fp16.h would define.
struct __half {
  uint16_t bits;
};

static void halves_compare_as_floats() {
  constexpr __half one{0x3c00}, minus_two{0xc000};
  auto x = device.zeros<__half>(1), y = device.upload<__half>({one});
  auto taken = device.zeros<int>(1);
  kg::Graph g("halves");
  g.fill(x, minus_two);
  g.if_(x.lt(one) & y.gt(x), [&] { launch_add(g, taken, 1); });
  g.compile(device).run();
  EXPECT(taken.download() == Ints{1});
}

static void calls_slots_and_host_steps() {
  kg::Graph inner("inner");
  auto target = inner.slot<int>("target", 2);
  auto amount = inner.param<int>("amount");
  launch_add(inner, target, amount);

  auto x = device.zeros<int>(4, "x");
  auto total = device.pinned<double>(1);
  kg::Graph g("outer");
  auto all = g.slot<int>("all", 4);
  auto weight = g.param<float>("weight", 0.5f);
  g.call(inner, {target.bind(all.slice(0, 2)), amount.bind(3)});
  g.copy(all.at(3), g.on_device<int>("seven", 7));
  auto only_moves = std::make_unique<int>(100);
  g.host("sum", weight, kg::read(all), kg::write(total),
         [base = std::move(only_moves)](float w, kg::Slice<const int> from, kg::Slice<double> to) {
           to[0] = *base;
           for (int each : from) to[0] += static_cast<double>(w) * each;
         });
  auto more = kg::Condition::host("more", kg::read(all.at(2)), [](auto it) { return it[0] < 5; });
  g.do_while(more, [&] { launch_add(g, all.at(2), 2); });
  auto outer = g.compile(device, kg::Options::unoptimized());
  outer.bind(all, x);
  outer.run();
  EXPECT(x.download() == Ints{3, 3, 6, 7} && total.data()[0] == 106.5);
}

static void built_arguments_and_variables() {
  auto twice = kernel("twice", [](Pair pair) { *pair.to = 2 * *pair.from; }).typed<Pair>();
  auto count = kernel("count", [](kg::Launch launch, kg::Slice<int> tally) {
    tally[0] += static_cast<int>(launch.grid[1]);
  });
  auto tally = mode == "twins" ? device.zeros<int>(1) : module.variable<int>("tally");
  auto x = device.upload<int>({21}), y = device.zeros<int>(1);
  kg::Graph g("indirect");
  auto pair = kg::built<Pair>(kg::read(x), kg::write(y), [](const int* from, int* to) {
    return Pair{from, to};
  });
  kg::Token token;
  g.launch(twice, kg::Shape::single(), pair).token(token);
  g.launch(count.unmodified(), kg::Shape::blocks({1, 1}, 1)).uses(kg::update(tally)).token(token);
  g.compile(device).run();
  device.launch(nullptr, kg::Kernel(add), kg::Shape::single(),
                std::vector<kg::Arg>{kg::update(y), 1L, 8});
  EXPECT(y.download() == Ints{50} && tally.download() == Ints{1} && twice.name() == "twice");
}

struct Mine {
  std::shared_ptr<int> code;
};

static void exceptions_come_back_out() {
  auto x = device.zeros<int>(1);
  auto code = std::make_shared<int>(7);
  auto raise = [code](auto&&...) { throw Mine{code}; };
  std::vector<std::function<void(kg::Graph&)>> steps = {
      [&](kg::Graph& g) { g.host("host", kg::read(x), raise); },
      [&](kg::Graph& g) { g.emit("emit", x, raise); },
      [&](kg::Graph& g) { g.capture("library", kg::update(x), raise); },
      [&](kg::Graph& g) {
        g.if_(kg::Condition::host("if", [=] { return raise(), true; }), [&] { g.fill(x, 1); });
      },
      [&](kg::Graph& g) {
        kg::Graph nested("nested");
        nested.host("inside", raise);
        g.host("outside", [inner = nested.compile(device)]() mutable { inner.run(); });
      },
  };
  if (device.info().is_reference)
    steps.push_back([&](kg::Graph& g) {
      g.launch(add.with_twin([=] { raise(); }), kg::Shape::single(), kg::update(x), 1, 1);
    });
  for (auto& step : steps) {
    kg::Graph g("throws");
    step(g);
    EXPECT(thrown_by<Mine>([&] { g.compile(device).run(); }).code == code);
  }
  EXPECT(code.use_count() == 2);

  kg::Graph g("status");
  g.capture("gemm", kg::update(x), [](CUstream_st*, int*) { return 13; });
  EXPECT(says(thrown_by([&] { g.compile(device).run(); }).what(),
              "`gemm` failed: it returned the status 13"));
}

static void errors_have_the_callers_line() {
  auto x = device.zeros<int>(2, "x");
  kg::Graph g("wrong");
  const size_t line = __LINE__ + 1;
  g.fill(x.slice(1, 3), 0);
  g.launch(add, kg::Shape::blocks(1, 4096), kg::update(x), 2, 1);
  g.host("twice", kg::write(x), kg::write(x), [](auto, auto) {});
  auto error = thrown_by([&] { g.compile(device); });
  EXPECT(error.status() == KG_GRAPH && error.mistakes().front().line == line &&
         error.mistakes().back().line == line + 2);
  EXPECT(says(error.what(), "graphs.cpp:" + std::to_string(line + 1) + ", in wrong"));
  auto here = [](int at) { return "graphs.cpp:" + std::to_string(at) + ","; };
  EXPECT(says(thrown_by([] { kg::Device().zeros<int>(1); }).what(), here(__LINE__)));
  EXPECT(says(thrown_by([&] { x.size() + -1; }).what(), here(__LINE__)));
  EXPECT(says(thrown_by([] { kg::View<int>().gt(1); }).what(), here(__LINE__)));

  kg::Graph torn("torn");
  thrown_by<Mine>([&] { torn.repeat(2, [] { throw Mine(); }); });
  EXPECT(thrown_by([&] { torn.compile(device); }).status() == KG_GRAPH);
}

static void a_twin_cannot_change_what_is_only_read() {
  auto x = device.zeros<int>(1);
  kg::Graph g("sly");
  g.launch(add, kg::Shape::single(), kg::Arg(kg::read(x)), 1, 1);
  auto checked = g.compile(device, kg::Options().check_writes().quiet());
  EXPECT(says(thrown_by([&] { checked.run(); }).what(), "declare"));
}

static void a_plan_tuned_at_compile_time_is_kept() {
  auto x = device.zeros<int>(1);
  kg::Graph g("kept");
  g.while_(x.eq(0), [&] { launch_add(g, x, 1); });
  auto kept = g.compile(device, kg::Options().tune_at_compile());
  auto plan = kept.plan();
  for (int run = 0; run < 4; run++) kept.run();
  EXPECT(kept.plan() == plan);
}

static void runs_can_be_stopped() {
  auto x = device.zeros<int>(1);
  std::atomic<bool> started{false};
  kg::Graph g("forever");
  g.host("start", [&] { started = true; });
  g.while_(x.eq(0), [&] { launch_add(g, x, 0); });
  auto forever = g.compile(device);
  std::thread stopper([&] {
    while (!started) std::this_thread::sleep_for(1ms);
    EXPECT(thrown_by([&] { forever.plan(); }).status() == KG_BUSY);
    forever.cancel();
  });
  EXPECT(thrown_by([&] { forever.run(); }).status() == KG_CANCELLED);
  stopper.join();
  EXPECT(says(thrown_by([&] { forever.run_within(20ms); }).what(), "time limit"));
  x.upload_at(0, {1});
  forever.run();
}

static void profiles_and_benchmarks() {
  auto x = device.zeros<int>(8);
  kg::Graph g("measured");
  const unsigned line = __LINE__ + 1;
  g.repeat(3, [&] { g.timed("region", [&] { g.fill(x, 1).label("paint"); }); }).label("coats");
  auto measured = g.compile(device, kg::Options().profile());
  measured.run();
  auto timings = measured.timings();
  EXPECT(timings.region("region").count == 3 && timings.regions().size() == 1 &&
         says(timings, "region"));
  EXPECT(timings.trips("coats").total == 3 &&
         timings.loops()[0].recent == std::vector<uint64_t>{3});
  EXPECT(says(thrown_by([&] { timings.region("other"); }).what(), "other") &&
         timings.resolution() > 0ns);
  auto profile = measured.profile();
  auto step = profile.steps().at(0);
  EXPECT(step.time.label == "paint" && step.time.count == 3 && step.line == line &&
         says(step.path, "coats"));
  EXPECT(profile.runs().count == 1 && profile.summary().compile_ns > 0 && says(profile, "paint"));
  EXPECT(says(profile.trace(), "traceEvents") && says(profile.full_table(), "paint"));
  profile.save("a profile");
  EXPECT(says(std::ifstream("a profile/plan.dot").rdbuf(), "digraph"));
  std::ifstream page("a profile/report.html");
  EXPECT(profile.html() == std::string(std::istreambuf_iterator<char>(page), {}));
  measured.reset_timings();
  EXPECT(measured.timings().region("region").count == 0);
  auto benchmark = measured.benchmark(kg::BenchmarkOptions().limit(10ms));
  EXPECT(benchmark.runs().count > 0 && !benchmark.is_flushed() && says(benchmark, "warm"));
}

static void clusters_and_probes() {
  if (has_cuda(device, 11, 8)) {
    auto sizes = device.residency(add, 128, 0);
    EXPECT(sizes.size() >= 8 && sizes[3].cluster_blocks == 4 && sizes[3].clusters > 0);
  } else {
    EXPECT(says(thrown_by([] { device.residency(add, 128, 0); }).what(), "need CUDA 11.8"));
  }
  auto x = device.zeros<int>(1);
  auto uneven = kg::Shape::blocks(3, 1).in_clusters({2, 1, 1});
  EXPECT(says(thrown_by([&] { device.launch(nullptr, add, uneven, kg::update(x), 0, 0); }).what(),
              "cluster"));
  auto samples = device.probe({"load"}, 4).take();
  EXPECT(samples.span("load").summary().count == 0 && says(samples, "median"));
  EXPECT(says(thrown_by([&] { samples.cycles(kg::Mark::Arrived); }).what(), "no sample"));
}

void a_communicator_ends_once_and_after_its_executables() {
  for (bool aborts : {false, true}) {
    std::string endings;
    {
      kg::Executable executable;
      {
        kg::Communicator owner([&] { endings += "destroy"; }, [&] { endings += "abort"; });
        kg::Graph g("ranks");
        auto options = kg::CaptureOptions().communicator(owner).allow_empty();
        g.capture_with("sum", options, [](CUstream_st*) {});
        executable = g.compile(device);
        executable.run();
        EXPECT(endings.empty());
        if (aborts) owner.abort();
      }
      EXPECT(aborts ? says(thrown_by([&] { executable.run(); }).what(), "aborted") : endings.empty());
    }
    EXPECT(endings == (aborts ? "abort" : "destroy"));
  }
}

int main(int argc, char** argv) {
  mode = argc > 1 ? argv[1] : "twins";
  device = mode == "gpu" ? kg::Device::cuda(0) : kg::DeviceOptions::reference().seed(3).open();
  if (mode != "twins") {
    module = device.compile(kg::Source(SOURCE).define("FACTOR", "2").instantiate("add<int>"));
    EXPECT(says(thrown_by([] { device.compile(kg::Source("oops").name("bad.cu")); }).what(),
                "bad.cu(1)"));
  }
  add = kernel("add<int>", [](kg::Slice<int> x, long n, int amount) {
          for (long i = 0; i < n; i++) x.data()[i] += amount;
        }).typed<int*, long, int>();

  buffers_rotate_and_branches_follow_the_trip();
  conditions_combine_and_sizes_come_from_the_device();
  halves_compare_as_floats();
  calls_slots_and_host_steps();
  built_arguments_and_variables();
  exceptions_come_back_out();
  errors_have_the_callers_line();
  a_twin_cannot_change_what_is_only_read();
  a_plan_tuned_at_compile_time_is_kept();
  runs_can_be_stopped();
  a_communicator_ends_once_and_after_its_executables();
  profiles_and_benchmarks();
  clusters_and_probes();
  std::cout << "passed\n";
}
