//! Timings, profiles and benchmarks.

use std::ffi::{CString, c_char};
use std::time::Duration;

use kerngraph::{Benchmark, BenchmarkOptions, Profile, Statistics, Timings};

use crate::executable::{kg_executable, limit, using};
use crate::handle::{get, kg_text, make};
use crate::kernel::nth;
use crate::pointer::{Text, c_string, choice, known_flags, read_sized, write_sized};
use crate::status::{Result, guard, kg_site, kg_status};

/// The times of timed regions, in nanoseconds.
pub const KG_TIMINGS_REGIONS: u32 = 0;
/// The trips of loops, with a sample for each time that one was entered.
pub const KG_TIMINGS_LOOPS: u32 = 1;

/// A table of the slowest steps.
pub const KG_PROFILE_TABLE: u32 = 0;
pub const KG_PROFILE_FULL_TABLE: u32 = 1;
/// One page with the graph, the timeline and the table.
pub const KG_PROFILE_HTML: u32 = 2;
/// JSON for Perfetto.
pub const KG_PROFILE_TRACE: u32 = 3;

/// Flushes the L2 cache before each run.
pub const KG_BENCHMARK_FLUSH_CACHE: u64 = 1;

/// Samples of a time in nanoseconds, or of a loop's trips. With none, every figure is zero. The
/// pointers last as long as the handle that it came from.
#[repr(C)]
#[derive(Debug)]
pub struct kg_statistics {
    struct_size: usize,
    label: *const c_char,
    count: u64,
    total: u64,
    least: u64,
    /// Of the recent samples.
    median: u64,
    most: u64,
    /// The samples that are kept, oldest first.
    recent: *const u64,
    recent_count: usize,
    /// The same as `least`.
    min: u64,
    /// The same as `most`.
    max: u64,
}

#[repr(C)]
#[derive(Debug)]
pub struct kg_timings_info {
    struct_size: usize,
    regions: usize,
    loops: usize,
    /// The least step of the device's clock.
    resolution_ns: u64,
}

#[repr(C)]
#[derive(Debug)]
pub struct kg_profile_info {
    struct_size: usize,
    steps: usize,
    /// In the mean run: the longest chain of steps, and the time lost to launches and to the host.
    critical_path_ns: u64,
    lost_to_launches_ns: u64,
    lost_to_host_steps_ns: u64,
    /// The host's time to plan the graph, to build it, and to launch the mean run.
    compile_ns: u64,
    instantiate_ns: u64,
    launch_ns: u64,
    /// An estimate of the runs after which the graph has paid for itself, or `UINT64_MAX`.
    pays_after: u64,
}

/// One step of a profile, or one node of a library step. The strings last as long as the profile.
#[repr(C)]
#[derive(Debug)]
pub struct kg_step_info {
    struct_size: usize,
    /// The labels of the calls and regions around it, and then its own.
    path: *const c_char,
    file: *const c_char,
    line: u32,
    is_critical: u32,
    /// Its total time over that of the runs.
    share: f64,
}

#[repr(C)]
#[derive(Debug)]
pub struct kg_benchmark_options {
    struct_size: usize,
    /// `KG_BENCHMARK_` bits.
    flags: u64,
    /// No run is started after this many seconds; 0 for the default of 2.
    seconds: f64,
}

#[repr(C)]
#[derive(Debug)]
pub struct kg_benchmark_info {
    struct_size: usize,
    is_flushed: u32,
    /// Whether the time became steady before the limit.
    is_steady: u32,
}

/// What timed regions and loops have measured. Those that share a label are merged.
#[derive(Debug)]
pub struct kg_timings(Timings, [Vec<Series>; 2]);

/// The time of every step of a graph that was compiled with `KG_OPTION_PROFILE`.
#[derive(Debug)]
pub struct kg_profile {
    profile: Profile,
    runs: Series,
    /// Each step's times, path and file.
    steps: Vec<(Series, CString, CString)>,
}

/// The time of a run, from its launch to the end of the wait for it.
#[derive(Debug)]
pub struct kg_benchmark(Benchmark, Series);

/// What a `kg_statistics` points into.
#[derive(Debug)]
struct Series {
    label: CString,
    count: u64,
    figures: [u64; 4],
    recent: Vec<u64>,
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Series {
    fn new<T: Copy>(of: &Statistics<T>, number: fn(T) -> u64) -> Self {
        Self {
            label: c_string(of.label()),
            count: of.count(),
            figures: [of.total(), of.min(), of.median(), of.max()].map(number),
            recent: of.recent().iter().copied().map(number).collect(),
        }
    }

    fn of_times(times: &Statistics) -> Self {
        Self::new(times, nanoseconds)
    }

    /// # Safety
    /// As for [`write_sized`].
    unsafe fn write(&self, to: *mut kg_statistics) -> Result {
        let [total, min, median, max] = self.figures;
        let ours = kg_statistics {
            struct_size: 0,
            label: self.label.as_ptr(),
            count: self.count,
            total,
            least: min,
            median,
            most: max,
            recent: self.recent.as_ptr(),
            recent_count: self.recent.len(),
            min,
            max,
        };
        // SAFETY: the caller vouches for the struct.
        unsafe { write_sized(to, ours, "statistics") }
    }
}

/// Waits for its runs, and gives what has been measured since compiling or the last reset.
#[unsafe(no_mangle)]
pub extern "C" fn kg_executable_timings_at(
    at: kg_site,
    executable: *mut kg_executable,
    out: Option<&mut *mut kg_timings>,
) -> kg_status {
    make(at, out, || {
        let timings = using(executable, |executable, _| Ok(executable.timings()?))?;
        let regions = timings.regions().iter().map(Series::of_times).collect();
        let loops = timings
            .loops()
            .iter()
            .map(|trips| Series::new(trips, u64::from))
            .collect();
        Ok(kg_timings(timings, [regions, loops]))
    })
}

/// Waits for its runs, and forgets what has been measured.
#[unsafe(no_mangle)]
pub extern "C" fn kg_executable_reset_timings_at(
    at: kg_site,
    executable: *mut kg_executable,
) -> kg_status {
    guard(at, || {
        using(executable, |executable, _| Ok(executable.reset_timings()?))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_timings_describe_at(
    at: kg_site,
    timings: *mut kg_timings,
    info: *mut kg_timings_info,
) -> kg_status {
    guard(at, || {
        let kg_timings(timings, [regions, loops]) = &*get(timings, "timings")?;
        let ours = kg_timings_info {
            struct_size: 0,
            regions: regions.len(),
            loops: loops.len(),
            resolution_ns: nanoseconds(timings.resolution()),
        };
        // SAFETY: the caller vouches for the struct.
        unsafe { write_sized(info, ours, "info") }
    })
}

/// One of the `KG_TIMINGS_REGIONS` or `KG_TIMINGS_LOOPS`, in the order written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_timings_get_at(
    at: kg_site,
    timings: *mut kg_timings,
    kind: u32,
    index: usize,
    statistics: *mut kg_statistics,
) -> kg_status {
    guard(at, || {
        let timings = get(timings, "timings")?;
        let all = list(&timings.1, kind)?;
        // SAFETY: the caller vouches for the struct.
        unsafe { nth(all, index)?.write(statistics) }
    })
}

/// The one of them with this label.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_timings_find_at(
    at: kg_site,
    timings: *mut kg_timings,
    kind: u32,
    label: Text,
    statistics: *mut kg_statistics,
) -> kg_status {
    guard(at, || {
        let (kg_timings(timings, lists), label) = (&*get(timings, "timings")?, label.get("label")?);
        let all = list(lists, kind)?;
        let index = match kind {
            KG_TIMINGS_REGIONS => position(timings.regions(), timings.region(&label)?),
            _ => position(timings.loops(), timings.trips(&label)?),
        };
        // SAFETY: the caller vouches for the struct.
        unsafe { nth(all, index)?.write(statistics) }
    })
}

fn list([regions, loops]: &[Vec<Series>; 2], kind: u32) -> Result<&Vec<Series>> {
    let lists = [(KG_TIMINGS_REGIONS, regions), (KG_TIMINGS_LOOPS, loops)];
    choice(&lists, kind, "KG_TIMINGS_REGIONS")
}

fn position<T>(all: &[T], one: &T) -> usize {
    all.iter()
        .take_while(|each| !std::ptr::eq(*each, one))
        .count()
}

/// A table of them, for people.
#[unsafe(no_mangle)]
pub extern "C" fn kg_timings_table_at(
    at: kg_site,
    timings: *mut kg_timings,
    out: Option<&mut *mut kg_text>,
) -> kg_status {
    make(at, out, || Ok(kg_text::of(&get(timings, "timings")?.0)))
}

/// Waits for its runs, and gives where their time went.
#[unsafe(no_mangle)]
pub extern "C" fn kg_executable_profile_at(
    at: kg_site,
    executable: *mut kg_executable,
    out: Option<&mut *mut kg_profile>,
) -> kg_status {
    make(at, out, || {
        let profile = using(executable, |executable, _| Ok(executable.profile()?))?;
        let steps = profile.steps().iter();
        let steps = steps.map(|it| {
            (
                Series::of_times(it.time()),
                c_string(it.path()),
                c_string(it.file()),
            )
        });
        Ok(kg_profile {
            runs: Series::of_times(profile.runs()),
            steps: steps.collect(),
            profile,
        })
    })
}

/// Its summary, and the times of whole runs by the device's clock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_profile_describe_at(
    at: kg_site,
    profile: *mut kg_profile,
    info: *mut kg_profile_info,
    statistics: *mut kg_statistics,
) -> kg_status {
    guard(at, || {
        let kg_profile {
            profile,
            runs,
            steps,
        } = &*get(profile, "profile")?;
        let costs = profile.costs();
        let ours = kg_profile_info {
            struct_size: 0,
            steps: steps.len(),
            critical_path_ns: nanoseconds(profile.critical_path()),
            lost_to_launches_ns: nanoseconds(profile.lost_to_launches()),
            lost_to_host_steps_ns: nanoseconds(profile.lost_to_host_steps()),
            compile_ns: nanoseconds(costs.compile()),
            instantiate_ns: nanoseconds(costs.instantiate()),
            launch_ns: nanoseconds(costs.launch()),
            pays_after: costs.pays_after().unwrap_or(u64::MAX),
        };
        // SAFETY: the caller vouches for the structs.
        unsafe { write_sized(info, ours, "info").and(runs.write(statistics)) }
    })
}

/// One of its steps and that step's times. The one with the greatest total is first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_profile_step_at(
    at: kg_site,
    profile: *mut kg_profile,
    index: usize,
    info: *mut kg_step_info,
    statistics: *mut kg_statistics,
) -> kg_status {
    guard(at, || {
        let kg_profile { profile, steps, .. } = &*get(profile, "profile")?;
        let (step, (times, path, file)) = (nth(profile.steps(), index)?, nth(steps, index)?);
        let ours = kg_step_info {
            struct_size: 0,
            path: path.as_ptr(),
            file: file.as_ptr(),
            line: step.line(),
            is_critical: step.is_critical().into(),
            share: step.share(),
        };
        // SAFETY: the caller vouches for the structs.
        unsafe { write_sized(info, ours, "info").and(times.write(statistics)) }
    })
}

/// It in the form of a `KG_PROFILE_` constant.
#[unsafe(no_mangle)]
pub extern "C" fn kg_profile_text_at(
    at: kg_site,
    profile: *mut kg_profile,
    form: u32,
    out: Option<&mut *mut kg_text>,
) -> kg_status {
    let forms: [(_, fn(&Profile) -> _); 4] = [
        (KG_PROFILE_TABLE, Profile::to_string),
        (KG_PROFILE_FULL_TABLE, |it| format!("{it:#}")),
        (KG_PROFILE_HTML, Profile::html),
        (KG_PROFILE_TRACE, Profile::trace),
    ];
    make(at, out, || {
        Ok(kg_text::of(choice(&forms, form, "KG_PROFILE_HTML")?(
            &get(profile, "profile")?.profile,
        )))
    })
}

/// Writes `report.html`, `trace.json`, `plan.dot` and `profile.txt` to a folder, which is made if
/// need be. Files of those names are replaced.
#[unsafe(no_mangle)]
pub extern "C" fn kg_profile_save_at(
    at: kg_site,
    profile: *mut kg_profile,
    folder: Text,
) -> kg_status {
    guard(at, || {
        Ok(get(profile, "profile")?
            .profile
            .save(folder.path("folder")?)?)
    })
}

/// Runs it again and again, until its time is steady. These are real runs, on a stream of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_executable_benchmark_at(
    at: kg_site,
    executable: *mut kg_executable,
    options: *const kg_benchmark_options,
    out: Option<&mut *mut kg_benchmark>,
) -> kg_status {
    make(at, out, || {
        // SAFETY: the caller vouches for the struct.
        let theirs = unsafe { read_sized(options, "options") }?;
        known_flags(theirs.flags, KG_BENCHMARK_FLUSH_CACHE, "options->flags")?;
        let mut options = BenchmarkOptions::default();
        if theirs.flags & KG_BENCHMARK_FLUSH_CACHE != 0 {
            options = options.flush_cache();
        }
        if theirs.seconds != 0.0 {
            options = options.limit(limit(theirs.seconds)?.unwrap_or(Duration::MAX));
        }
        let benchmark = using(executable, |executable, _| {
            Ok(executable.benchmark(&options)?)
        })?;
        let runs = Series::of_times(benchmark.runs());
        Ok(kg_benchmark(benchmark, runs))
    })
}

/// How it went, and the times of its runs by the host's clock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_benchmark_describe_at(
    at: kg_site,
    benchmark: *mut kg_benchmark,
    info: *mut kg_benchmark_info,
    statistics: *mut kg_statistics,
) -> kg_status {
    guard(at, || {
        let kg_benchmark(benchmark, runs) = &*get(benchmark, "benchmark")?;
        let (is_flushed, is_steady) = (benchmark.is_flushed().into(), benchmark.is_steady().into());
        let ours = kg_benchmark_info {
            struct_size: 0,
            is_flushed,
            is_steady,
        };
        // SAFETY: the caller vouches for the structs.
        unsafe { write_sized(info, ours, "info").and(runs.write(statistics)) }
    })
}

/// It as one line, for people.
#[unsafe(no_mangle)]
pub extern "C" fn kg_benchmark_text_at(
    at: kg_site,
    benchmark: *mut kg_benchmark,
    out: Option<&mut *mut kg_text>,
) -> kg_status {
    make(at, out, || Ok(kg_text::of(&get(benchmark, "benchmark")?.0)))
}
