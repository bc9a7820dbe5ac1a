//! Cancelling, and time limits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Log, Rig, add_with, counter, refused, soon};

on_both!(
    an_unrolled_loop_stops,
    a_native_loop_stops,
    a_counted_loop_stops,
    a_check_on_the_waiting_thread_stops_a_loop,
    an_inner_loop_stops,
    an_outer_loop_stops,
    a_host_driven_loop_stops,
    a_cancel_between_runs_affects_none,
    a_cancel_after_the_end_of_a_launched_run_spares_it,
    no_host_step_is_called_after_a_cancel,
    a_failed_run_does_not_cancel_those_before_it,
);
on_gpu_alone!(
    a_stopped_run_stays_cancelled_after_the_next_has_started,
    a_launched_run_and_those_behind_it_stop,
    a_loop_stops_while_another_thread_waits_in_the_driver,
    a_time_limit_stops_the_device_while_a_host_step_runs,
);

const LIMIT: Duration = Duration::from_millis(10);
const ENDLESS: u32 = u32::MAX;

/// Two counts that each trip raises, and the count at which a loop ends.
struct Counts {
    first: Buffer<u32>,
    second: Buffer<u32>,
    end: Param<u32>,
}

impl Counts {
    fn more(&self) -> Condition {
        self.first.lt(self.end)
    }

    fn trip(&self, add: &Kernel, g: &mut Graph) {
        add_with(add, g, &self.first, 1);
        add_with(add, g, &self.second, 1);
    }

    /// Asserts that a run was stopped between trips, and that the next one is whole.
    fn assert_stopped(&self, executable: &mut Executable) -> Result<()> {
        assert_eq!(self.first.download()?, self.second.download()?);
        executable.set(self.end, 30)?;
        executable.run_within(Duration::MAX)?;
        assert_eq!([self.first.download()?, self.second.download()?], [[30]; 2]);
        Ok(executable.set(self.end, ENDLESS)?)
    }
}

fn endless(rig: &Rig, build: impl Fn(&mut Graph, &Counts)) -> Result<(Executable, Counts)> {
    endless_with(rig, &Options::default(), build)
}

fn endless_with(
    rig: &Rig,
    options: &Options,
    build: impl Fn(&mut Graph, &Counts),
) -> Result<(Executable, Counts)> {
    let mut g = Graph::new("endless");
    let counts = Counts {
        first: rig.word(0)?,
        second: rig.word(0)?,
        end: g.param("end", ENDLESS),
    };
    g.fill(&counts.first, 0);
    g.fill(&counts.second, 0);
    build(&mut g, &counts);
    Ok((g.compile_with(&rig.device, options)?, counts))
}

fn plain(rig: &Rig) -> Result<(Executable, Counts)> {
    endless(rig, |g, counts| {
        g.while_(counts.more(), |g| counts.trip(&rig.add, g));
    })
}

/// Stops it by a time limit, and then from another thread.
fn stops(rig: &Rig, (mut executable, counts): (Executable, Counts)) -> Result<()> {
    let (kind, parts) = (ErrorKind::Cancelled, ["`endless`", "time limit of 10ms"]);
    refused(executable.run_within(LIMIT), kind, &parts);
    counts.assert_stopped(&mut executable)?;

    let (canceller, ended) = (executable.canceller(), AtomicBool::new(false));
    let outcome = std::thread::scope(|scope| {
        // A cancel that comes before the run has started is not meant for it.
        scope.spawn(|| {
            while !ended.load(Ordering::Acquire) {
                std::thread::sleep(LIMIT);
                canceller.cancel();
            }
        });
        let outcome = executable.run();
        ended.store(true, Ordering::Release);
        outcome
    });
    refused(outcome, kind, &["was cancelled", "unspecified"]);
    counts.assert_stopped(&mut executable)?;
    rig.assert_usable()
}

fn an_unrolled_loop_stops(rig: &Rig) -> Result<()> {
    let built = plain(rig)?;
    assert!(built.0.plan().to_string().contains("a round, guarded"));
    stops(rig, built)
}

fn a_native_loop_stops(rig: &Rig) -> Result<()> {
    let add = rig.add.clone().unmodified();
    let options = Options::default().optimization(Optimization::UnrollLoops, false);
    let built = endless_with(rig, &options, |g, counts| {
        g.while_(counts.more(), |g| counts.trip(&add, g));
    })?;
    assert!(built.0.plan().to_string().contains("not unrolled"));
    stops(rig, built)
}

fn a_counted_loop_stops(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.word(0)?, Graph::new("long"));
    g.repeat(1 << 50, |g| rig.add(g, &x, 1));
    let outcome = g.compile(&rig.device)?.run_within(LIMIT);
    refused(outcome, ErrorKind::Cancelled, &["time limit"]);
    rig.assert_usable()
}

fn a_check_on_the_waiting_thread_stops_a_loop(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.word(0)?, Graph::new("long"));
    g.repeat(1 << 50, |g| rig.add(g, &x, 1));
    let waiter = std::thread::current().id();
    let options = Options::default().stop_when(move || std::thread::current().id() == waiter);
    let mut executable = g.compile_with(&rig.device, &options)?;
    let outcome = executable.run_on(&rig.device.stream()?, None);
    refused(outcome, ErrorKind::Cancelled, &["was cancelled"]);
    rig.assert_usable()
}

fn an_inner_loop_stops(rig: &Rig) -> Result<()> {
    let built = endless(rig, |g, counts| {
        g.while_(counts.more(), |g| {
            g.do_while(counts.more(), |g| counts.trip(&rig.add, g));
        });
    });
    stops(rig, built?)
}

fn an_outer_loop_stops(rig: &Rig) -> Result<()> {
    let built = endless(rig, |g, counts| {
        g.while_(counts.more(), |g| {
            let i = g.on_device("i", 0_u32);
            g.while_(i.lt(10), |g| {
                rig.add(g, &i, 1);
                counts.trip(&rig.add, g);
            });
        });
    });
    stops(rig, built?)
}

fn a_host_driven_loop_stops(rig: &Rig) -> Result<()> {
    let built = endless(rig, |g, counts| {
        let args = (read(&counts.first), read(&counts.second), counts.end);
        let more = Condition::host("more", args, |(count, _, end)| count[0] < end);
        g.while_(more, |g| counts.trip(&rig.add, g));
    });
    stops(rig, built?)
}

fn a_cancel_between_runs_affects_none(rig: &Rig) -> Result<()> {
    let ((mut executable, counts), stream) = (plain(rig)?, rig.device.stream()?);
    let canceller = executable.canceller();
    executable.set(counts.end, 200)?;
    canceller.cancel();
    let (earlier, later) = (executable.launch(&stream)?, executable.launch(&stream)?);
    assert!(soon(|| later.poll().unwrap()));
    canceller.cancel();
    earlier.wait()?;
    later.wait_within(Duration::ZERO)?;
    executable.run()?;
    drop(executable);
    canceller.cancel();
    assert_eq!(counts.first.download()?, [200]);
    Ok(())
}

fn a_cancel_after_the_end_of_a_launched_run_spares_it(rig: &Rig) -> Result<()> {
    let ((mut executable, counts), stream) = (plain(rig)?, rig.device.stream()?);
    executable.set(counts.end, 200)?;
    let run = executable.launch(&stream)?;
    stream.synchronize()?;
    executable.canceller().cancel();
    run.wait()?;
    assert_eq!(counts.second.download()?, [200]);
    Ok(())
}

fn no_host_step_is_called_after_a_cancel(rig: &Rig) -> Result<()> {
    let (cancellers, mut g) = (Log::<Canceller>::new(), Graph::new("quits"));
    let own = cancellers.clone();
    g.host("quit", (), move |()| own.take()[0].cancel());
    g.host("too late", (), |()| Err::<(), _>("it was called"));
    let mut executable = g.compile(&rig.device)?;
    cancellers.push(executable.canceller());
    refused(executable.run(), ErrorKind::Cancelled, &[]);
    Ok(())
}

fn a_failed_run_does_not_cancel_those_before_it(rig: &Rig) -> Result<()> {
    let (x, calls, mut g) = (rig.word(0)?, counter(), Graph::new("third time"));
    g.host("check", (), move |()| {
        (calls() < 2).then_some(()).ok_or("no")
    });
    rig.add(&mut g, &x, 1);
    let (mut executable, stream) = (g.compile(&rig.device)?, rig.device.stream()?);
    let earlier = [executable.launch(&stream)?, executable.launch(&stream)?];
    refused(executable.launch(&stream), ErrorKind::Callback, &[]);
    earlier.into_iter().try_for_each(Run::wait)?;
    assert_eq!(x.download()?, [2]);
    Ok(())
}

/// A run of an endless loop. Before CUDA 12.4 the launch is the loop, so a limit has to end it.
fn launch_endless(rig: &Rig, executable: &mut Executable, stream: &Stream) -> Result<Option<Run>> {
    if rig.has_device_loops() {
        return Ok(Some(executable.launch(stream)?));
    }
    refused(executable.run_within(LIMIT), ErrorKind::Cancelled, &[]);
    Ok(None)
}

fn a_launched_run_and_those_behind_it_stop(rig: &Rig) -> Result<()> {
    let ((mut executable, counts), stream) = (plain(rig)?, rig.device.stream()?);
    let mut runs = Vec::new();
    for _ in 0..3 {
        runs.extend(launch_endless(rig, &mut executable, &stream)?);
    }
    for run in runs {
        refused(run.wait_within(LIMIT), ErrorKind::Cancelled, &[]);
    }
    counts.assert_stopped(&mut executable)
}

fn a_stopped_run_stays_cancelled_after_the_next_has_started(rig: &Rig) -> Result<()> {
    let ((mut executable, counts), stream) = (plain(rig)?, rig.device.stream()?);
    let run = launch_endless(rig, &mut executable, &stream)?;
    executable.canceller().cancel();
    stream.synchronize()?;
    executable.canceller().cancel();
    counts.assert_stopped(&mut executable)?;
    if let Some(run) = run {
        refused(run.wait(), ErrorKind::Cancelled, &["was cancelled"]);
    }
    Ok(())
}

/// Loading code and freeing memory can wait for the loop, which must not keep it from stopping.
fn a_loop_stops_while_another_thread_waits_in_the_driver(rig: &Rig) -> Result<()> {
    let ((mut executable, counts), stream) = (plain(rig)?, rig.device.stream()?);
    for by_limit in [false, true] {
        let spare = (
            rig.device.zeros::<u8>(1 << 22)?,
            rig.device.pinned::<u8>(1)?,
        );
        let run = launch_endless(rig, &mut executable, &stream)?;
        std::thread::scope(|scope| {
            scope.spawn(|| drop(rig.device.load(include_str!("add.ptx")).unwrap()));
            scope.spawn(|| drop(spare));
            std::thread::sleep(3 * LIMIT);
            if !by_limit {
                executable.canceller().cancel();
            }
            run.map(|run| refused(run.wait_within(LIMIT), ErrorKind::Cancelled, &[]));
        });
        counts.assert_stopped(&mut executable)?;
    }
    Ok(())
}

fn a_time_limit_stops_the_device_while_a_host_step_runs(rig: &Rig) -> Result<()> {
    let (other, device) = (rig.word(0)?, rig.device.clone());
    let (mut executable, counts) = endless(rig, |g, counts| {
        g.while_(counts.more(), |g| counts.trip(&rig.add, g));
        let device = device.clone();
        g.host("free", read(&other), move |_| {
            device.zeros::<u8>(1 << 22).map(drop)
        });
    })?;
    refused(executable.run_within(LIMIT), ErrorKind::Cancelled, &[]);
    counts.assert_stopped(&mut executable)
}
