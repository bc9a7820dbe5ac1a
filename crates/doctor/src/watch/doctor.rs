//! The doctor's part in watching a program: it looks at threads that seem to hang, and asks all threads
//! for their stacks at a timeout.

use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde_json::json;

use super::program::{Program, descendants};
use super::threads::{self, Observer};
use super::{BUSY, Error, Listener, Options, Watcher, run};
use crate::examination::{Examination, News};
use crate::finding::Code;
use crate::process::Process;
use crate::record::Stall;
use crate::report::Report;
use crate::stack::Frame;

/// How long threads have to tell their stacks.
const ANSWER: Duration = Duration::from_secs(1);

struct Doctor<'a> {
    examination: Examination,
    stalls: FxHashMap<usize, Stalling>,
    tell: &'a mut dyn FnMut(&News),
}

struct Stalling {
    suspect: u64,
    since: Instant,
    seconds: u64,
    observer: Observer,
}

impl Listener for Doctor<'_> {
    fn read(&mut self, id: usize, line: &str) {
        self.examination.read(id, line);
    }

    fn stack(&mut self, id: usize, stack: u64) -> (Rc<[Frame]>, &Process) {
        self.examination.stack(id, stack)
    }

    fn close(&mut self, id: usize) {
        self.stalls.remove(&id);
        self.examination.close(id);
    }

    fn gap(&mut self, why: String) {
        self.examination.gap(why);
    }

    /// Once a second, while the rules see what could be a hang, it tells them what the threads do.
    fn observe(&mut self, id: usize) -> Option<String> {
        let known = self.stalls.remove(&id);
        let (pid, suspect, gil) = self.examination.suspect(id)?;
        let stall = known.filter(|stall| stall.suspect == suspect);
        let stall = self.stalls.entry(id).or_insert(stall.unwrap_or(Stalling {
            suspect,
            since: Instant::now(),
            seconds: 0,
            observer: Observer::default(),
        }));
        let seconds = stall.since.elapsed().as_secs();
        (seconds > mem::replace(&mut stall.seconds, seconds)).then(|| {
            let threads = stall.observer.look(pid, &gil);
            json!({"what": {"stalled": Stall { seconds, threads }}}).to_string()
        })
    }

    fn caught_up(&mut self) {
        self.examination.take_news().iter().for_each(&mut self.tell);
    }

    /// Asks every thread for its stack, and then tells the program to end.
    fn time_out(watcher: &mut Watcher<Self>, program: &mut Program) {
        watcher.step();
        let (ours, mut processes, mut asked) = (descendants(), Vec::new(), 0);
        for &(id, _) in &watcher.rings {
            let Some((pid, signal)) = watcher.reader.listener.examination.how_to_ask(id) else {
                continue;
            };
            // In another namespace a process knows itself by an id that is someone else's here.
            let all = Some(pid)
                .filter(|pid| ours.contains(pid))
                .map_or_else(Vec::new, threads::named);
            let ask = |(thread, _): &&_| {
                signal.is_some_and(|signal| threads::interrupt(pid, *thread, signal))
            };
            asked += all.iter().filter(ask).count();
            processes.push((id, all));
        }
        let (since, reader) = (Instant::now(), &mut watcher.reader);
        while reader.listener.examination.answers() < asked && since.elapsed() < ANSWER {
            std::thread::sleep(BUSY);
            for (id, ring) in &mut watcher.rings {
                ring.drain(|line| reader.read(*id, line));
            }
        }
        program.tell_to_end();
        for (id, threads) in processes {
            reader.listener.examination.time_out(id, threads);
        }
    }
}

/// Runs the program to its end, and calls `tell` with each finding as it is made. Findings with the
/// `allowed` codes are left out.
///
/// This takes over the process's signals and children, so it is for the `main` of a command.
pub fn watch(
    options: &Options,
    allowed: &[Code],
    tell: &mut dyn FnMut(&News),
) -> Result<Report, Error> {
    let doctor = Doctor {
        examination: Examination::new(allowed),
        stalls: FxHashMap::default(),
        tell,
    };
    let (doctor, ending) = run(options, doctor)?;
    Ok(doctor.examination.report(options.words(), ending))
}
