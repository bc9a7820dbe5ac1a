// What timers, profiles, benchmarks and probes have measured. Each prints with `<<`.
#pragma once

#include <chrono>
#include <ostream>

#include "values.hpp"

namespace kerngraph {

// Samples of a time, or of a loop's trips. With none, every figure is zero.
template <class T = std::chrono::nanoseconds>
struct Statistics {
  explicit Statistics(const kg_statistics& of)
      : label(of.label),
        count(of.count),
        total(of.total),
        least(of.least),
        median(of.median),
        most(of.most),
        recent(of.recent, of.recent + of.recent_count) {}

  T min() const { return least; }
  T max() const { return most; }

  std::string label;
  uint64_t count;
  T total, least, median, most;
  // The samples that are kept, oldest first.
  std::vector<T> recent;
};

namespace impl {

// Calls a C function whose last argument is a struct to fill in.
template <class Info, class F, class... A>
Info filled(F function, A... args) {
  Info info = KG_INIT(Info);
  check(function(args..., &info));
  return info;
}

// The same for one that fills in a struct, and then times.
template <class Info, class F, class... A>
std::pair<Info, Statistics<>> with_times(F function, A... args) {
  Info info = KG_INIT(Info);
  Statistics<> times(filled<kg_statistics>(function, args..., &info));
  return {info, std::move(times)};
}

}  // namespace impl

// The timed regions and the loops of an executable. Those that share a label are merged.
class Timings : public Handle<kg_timings> {
 public:
  using Handle::Handle;

  Statistics<> region(Name label, Site at = here()) const {
    return Statistics<>(find(KG_TIMINGS_REGIONS, label, at));
  }
  Statistics<uint64_t> trips(Name label, Site at = here()) const {
    return Statistics<uint64_t>(find(KG_TIMINGS_LOOPS, label, at));
  }

  std::vector<Statistics<>> regions(Site at = here()) const {
    return all<Statistics<>>(KG_TIMINGS_REGIONS, info(at).regions, at);
  }
  std::vector<Statistics<uint64_t>> loops(Site at = here()) const {
    return all<Statistics<uint64_t>>(KG_TIMINGS_LOOPS, info(at).loops, at);
  }

  std::chrono::nanoseconds resolution(Site at = here()) const {
    return std::chrono::nanoseconds(info(at).resolution_ns);
  }

  friend std::ostream& operator<<(std::ostream& to, const Timings& it) {
    return to << impl::text(kg_timings_table_at, here(), it.handle());
  }

 private:
  kg_timings_info info(Site at) const {
    return impl::filled<kg_timings_info>(kg_timings_describe_at, at, handle());
  }

  kg_statistics find(uint32_t kind, Name label, Site at) const {
    return impl::filled<kg_statistics>(kg_timings_find_at, at, handle(), kind, label.c_str());
  }

  template <class S>
  std::vector<S> all(uint32_t kind, std::size_t count, Site at) const {
    std::vector<S> list;
    while (list.size() < count)
      list.emplace_back(
          impl::filled<kg_statistics>(kg_timings_get_at, at, handle(), kind, list.size()));
    return list;
  }
};

// One step of a profile, or one node of a library step.
struct StepProfile {
  Statistics<> time;
  std::string path, file;
  unsigned line;
  double share;
  bool is_critical;
};

// The time of every step of a graph that was compiled with `Options::profile`.
class Profile : public Handle<kg_profile> {
 public:
  using Handle::Handle;

  // The critical path, the time lost to launches and to the host, and the costs on the host.
  kg_profile_info summary(Site at = here()) const { return describe(at).first; }
  Statistics<> runs(Site at = here()) const { return describe(at).second; }

  // The one with the greatest total is first.
  std::vector<StepProfile> steps(Site at = here()) const {
    std::vector<StepProfile> list;
    for (std::size_t count = summary(at).steps; list.size() < count;) {
      auto [it, time] =
          impl::with_times<kg_step_info>(kg_profile_step_at, at, handle(), list.size());
      list.push_back({std::move(time), it.path, it.file, it.line, it.share, it.is_critical != 0});
    }
    return list;
  }

  std::string full_table(Site at = here()) const { return text(KG_PROFILE_FULL_TABLE, at); }
  std::string html(Site at = here()) const { return text(KG_PROFILE_HTML, at); }
  // JSON for Perfetto.
  std::string trace(Site at = here()) const { return text(KG_PROFILE_TRACE, at); }

  // Writes report.html, trace.json, plan.dot and profile.txt.
  void save(Name folder, Site at = here()) const {
    impl::check(kg_profile_save_at(at, handle(), folder.c_str()));
  }

  friend std::ostream& operator<<(std::ostream& to, const Profile& it) {
    return to << it.text(KG_PROFILE_TABLE, here());
  }

 private:
  std::pair<kg_profile_info, Statistics<>> describe(Site at) const {
    return impl::with_times<kg_profile_info>(kg_profile_describe_at, at, handle());
  }

  std::string text(uint32_t form, Site at) const {
    return impl::text(kg_profile_text_at, at, handle(), form);
  }
};

// The time of a run, from its launch to the end of the wait for it.
class Benchmark : public Handle<kg_benchmark> {
 public:
  using Handle::Handle;

  Statistics<> runs(Site at = here()) const { return describe(at).second; }
  bool is_flushed(Site at = here()) const { return describe(at).first.is_flushed != 0; }
  bool is_steady(Site at = here()) const { return describe(at).first.is_steady != 0; }

  friend std::ostream& operator<<(std::ostream& to, const Benchmark& it) {
    return to << impl::text(kg_benchmark_text_at, here(), it.handle());
  }

 private:
  std::pair<kg_benchmark_info, Statistics<>> describe(Site at) const {
    return impl::with_times<kg_benchmark_info>(kg_benchmark_describe_at, at, handle());
  }
};

// What a probe's time is measured up to, from the beginning of its span.
enum class Mark : uint32_t {
  Issued = KG_MARK_ISSUED,
  Arrived = KG_MARK_ARRIVED,
  BlockFinished = KG_MARK_BLOCK_FINISHED,
  ClusterFinished = KG_MARK_CLUSTER_FINISHED,
};

// The samples of a probe, or some of them.
class Samples : public Handle<kg_samples> {
 public:
  using Handle::Handle;

  Samples span(Name name, Site at = here()) const {
    return Samples(impl::make<kg_samples>(kg_samples_of_span_at, at, handle(), name.c_str()));
  }
  Samples block(uint64_t index, Site at = here()) const {
    return Samples(impl::make<kg_samples>(kg_samples_of_block_at, at, handle(), index));
  }
  Samples multiprocessor(std::size_t index, Site at = here()) const {
    return Samples(impl::make<kg_samples>(kg_samples_of_multiprocessor_at, at, handle(), index));
  }

  // How many there are, and how many were left out.
  kg_samples_info summary(Site at = here()) const {
    return impl::filled<kg_samples_info>(kg_samples_describe_at, at, handle());
  }
  kg_sample get(std::size_t index, Site at = here()) const {
    return impl::filled<kg_sample>(kg_samples_get_at, at, handle(), index);
  }

  // The fewest cycles up to a mark that this fraction of them do not exceed.
  uint64_t cycles(Mark mark, double fraction = 0.5, Site at = here()) const {
    uint64_t found = 0;
    impl::check(kg_samples_cycles_at(at, handle(), static_cast<uint32_t>(mark), fraction, &found));
    return found;
  }

  friend std::ostream& operator<<(std::ostream& to, const Samples& it) {
    return to << impl::text(kg_samples_table_at, here(), it.handle());
  }
};

// Device memory that collects spans. Pass it for a kernel's parameter of type `kerngraph::Probe`.
class ProbeBuffer : public Handle<kg_probe> {
 public:
  using Handle::Handle;

  // Waits for the work that uses it, and takes its samples, which leaves it empty.
  Samples take(Site at = here()) const {
    return Samples(impl::make<kg_samples>(kg_probe_take_at, at, handle()));
  }

  operator Arg() const { return {kg_probe_arg(handle()), shared()}; }
};

}  // namespace kerngraph
