// Compiled graphs, and their runs.
#pragma once

#include "reports.hpp"

namespace kerngraph {

using Seconds = std::chrono::duration<double>;

// How a graph is compiled.
class Options {
 public:
  static Options unoptimized() { return Options().optimization(KG_OPTIMIZE_ALL, false); }

  // Switches the optimisations with these KG_OPTIMIZE_ bits on or off.
  Options& optimization(uint64_t which, bool on) {
    raw_.disabled = on ? raw_.disabled & ~which : raw_.disabled | which;
    return *this;
  }

  // Times every step, for `Executable::profile`.
  Options& profile() { return raw_.flags |= KG_OPTION_PROFILE, *this; }
  // Runs one step at a time, so that the error for a fault names the step.
  Options& locate_faults() { return raw_.flags |= KG_OPTION_LOCATE_FAULTS, *this; }
  // Does that, and finds the step that changes memory which it has not declared as written.
  Options& check_writes() { return raw_.flags |= KG_OPTION_CHECK_WRITES, *this; }
  // Tunes for the device while compiling, and then keeps the one plan.
  Options& tune_at_compile() { return raw_.flags |= KG_OPTION_TUNE_AT_COMPILE, *this; }
  // Makes each loop or branch that the host would drive an error.
  Options& forbid_host_regions() { return raw_.flags |= KG_OPTION_FORBID_HOST_REGIONS, *this; }
  // Calls each captured lambda twice, and warns if the two calls queue different work.
  Options& check_captures() { return raw_.flags |= KG_OPTION_CHECK_CAPTURES, *this; }

  // Does not write the graph's warnings to standard error.
  Options& quiet() { return raw_.flags |= KG_OPTION_QUIET, *this; }

  const kg_options* raw() const { return &raw_; }

 private:
  kg_options raw_ = KG_INIT(kg_options);
};

class BenchmarkOptions {
 public:
  BenchmarkOptions& flush_cache() { return raw_.flags |= KG_BENCHMARK_FLUSH_CACHE, *this; }
  BenchmarkOptions& limit(Seconds limit) { return raw_.seconds = limit.count(), *this; }

  const kg_benchmark_options* raw() const { return &raw_; }

 private:
  kg_benchmark_options raw_ = KG_INIT(kg_benchmark_options);
};

namespace impl {

// A limit that has passed already is none the less a limit.
inline double limit(Seconds limit) { return limit.count() < 0 ? 0 : limit.count(); }

}  // namespace impl

// A run that has been launched. Destroying it neither waits nor cancels.
class Run : public Handle<kg_run> {
 public:
  using Handle::Handle;

  // Whether it has finished. It also calls the lambdas for what has been emitted so far.
  bool poll(Site at = here()) const {
    bool done = false;
    impl::check(kg_run_poll_at(at, handle(), &done));
    return done;
  }

  // One of these can be called once.
  void wait(Site at = here()) const { impl::check(kg_run_wait_at(at, handle(), KG_NO_LIMIT)); }
  void wait_within(Seconds limit, Site at = here()) const {
    impl::check(kg_run_wait_at(at, handle(), impl::limit(limit)));
  }
};

// A cudaGraph_t that can be cloned, instantiated or nested. The last copy of this destroys it.
class Exported : public Handle<kg_exported> {
 public:
  Exported(std::shared_ptr<kg_exported> made, CUgraph_st* raw)
      : Handle(std::move(made)), raw_(raw) {}

  CUgraph_st* raw() const { return raw_; }

 private:
  CUgraph_st* raw_;
};

// How a loop, a branch or a library step runs, and why. The form and the reason are codes.
struct Decision {
  std::string form, reason, cause, message, label, file;
  std::size_t line;
};

// A graph that is ready to run. Each run follows the one before, and the last copy waits for them.
class Executable : public Handle<kg_executable> {
 public:
  using Handle::Handle;

  template <class T>
  void set(const Param<T>& param, impl::Exactly<T> value, Site at = here()) {
    impl::check(kg_executable_set_at(at, handle(), param.handle(), Arg(value).raw()));
  }

  template <class T>
  void bind(const Slot<T>& slot, const View<T>& to, Site at = here()) {
    impl::check(kg_executable_bind_at(at, handle(), slot.handle(), to.handle()));
  }

  // Runs it after the work on a stream, by default the default stream, and waits for it.
  void run(CUstream_st* stream = nullptr, Site at = here()) {
    impl::check(kg_executable_run_at(at, handle(), stream, KG_NO_LIMIT));
  }

  // The same, but cancels the run after `limit`.
  void run_within(Seconds limit, CUstream_st* stream = nullptr, Site at = here()) {
    impl::check(kg_executable_run_at(at, handle(), stream, impl::limit(limit)));
  }

  // Queues a run. If the host has a part in it, this does that part first. On a stream that is
  // being captured it adds its nodes to the capture, and the result cannot be waited for.
  Run launch(CUstream_st* stream, Site at = here()) {
    return Run(impl::make<kg_run>(kg_executable_launch_at, at, handle(), stream));
  }

  // Stops the runs that have started. It is the one call that another thread can make during a run.
  void cancel(Site at = here()) const { impl::check(kg_executable_cancel_at(at, handle())); }

  // How it runs and why, in the form of a KG_PLAN_ constant.
  std::string plan(uint32_t form = KG_PLAN_TEXT, Site at = here()) const {
    return impl::text(kg_executable_plan_at, at, handle(), form);
  }

  // The decisions of that plan, in the order written.
  std::vector<Decision> decisions(Site at = here()) const {
    auto explanation = impl::make<kg_explanation>(kg_executable_explain_at, at, handle());
    std::vector<Decision> all;
    kg_decision it = KG_INIT(kg_decision);
    while (kg_explanation_decision(explanation.get(), all.size(), &it))
      all.push_back({it.form, it.reason, it.cause, it.message, it.label, it.file, it.line});
    return all;
  }

  // What may be wrong with the graph, and does not stop it from running.
  std::vector<Mistake> warnings(Site at = here()) const {
    auto explanation = impl::make<kg_explanation>(kg_executable_explain_at, at, handle());
    std::vector<Mistake> all;
    kg_mistake it = KG_INIT(kg_mistake);
    while (kg_explanation_warning(explanation.get(), all.size(), &it))
      all.push_back({it.message, it.help, it.label, it.file, it.line, it.code});
    return all;
  }

  Timings timings(Site at = here()) const {
    return Timings(impl::make<kg_timings>(kg_executable_timings_at, at, handle()));
  }
  Profile profile(Site at = here()) const {
    return Profile(impl::make<kg_profile>(kg_executable_profile_at, at, handle()));
  }
  void reset_timings(Site at = here()) {
    impl::check(kg_executable_reset_timings_at(at, handle()));
  }

  // Runs it, on a stream of its own, until its time is steady.
  Benchmark benchmark(const BenchmarkOptions& options = {}, Site at = here()) {
    return Benchmark(
        impl::make<kg_benchmark>(kg_executable_benchmark_at, at, handle(), options.raw()));
  }

  // Adds its nodes to a cudaGraph_t, which keeps what they use alive, and returns a node that ends
  // when all of them have. The plan must need no host.
  CUgraphNode_st* add_to_graph(CUgraph_st* graph, const std::vector<CUgraphNode_st*>& after = {},
                               Site at = here()) {
    CUgraphNode_st* last = nullptr;
    impl::check(
        kg_executable_add_to_graph_at(at, handle(), graph, after.data(), after.size(), &last));
    return last;
  }

  // Uses it up to make a native graph. The plan must need no host and no conditional node.
  Exported export_(Site at = here()) {
    CUgraph_st* raw = nullptr;
    auto made = impl::make<kg_exported>(kg_executable_export_at, at, handle(), &raw);
    return {std::move(made), raw};
  }
};

}  // namespace kerngraph
