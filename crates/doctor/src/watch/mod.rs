//! Runs a program under the recorder, and examines its records as they come.

mod folder;
mod program;
mod ring;
mod threads;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, mem};

use serde_json::json;

use crate::examination::{Examination, News};
use crate::finding::Code;
use crate::record::Stall;
use crate::recording;
use crate::report::{Ending, Report};
pub use folder::find_cupti;
use folder::{Folder, INJECTION};
pub use program::die_by;
use program::{Program, descendants};
use ring::Ring;
use threads::Observer;

/// The sleep between two looks at the rings, while records come and while none do.
const BUSY: Duration = Duration::from_micros(500);
const IDLE: Duration = Duration::from_millis(5);
/// How long threads have to tell their stacks.
const ANSWER: Duration = Duration::from_secs(1);
/// How long processes that outlive the program are waited for.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Options {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub timeout: Option<Duration>,
    pub allowed: Vec<Code>,
    /// Where to keep a recording, for this crate's tests.
    pub recording: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot put the recorder in {}: set TMPDIR to a folder that can be written and is not \
         mounted noexec",
        env::temp_dir().display()
    )]
    Folder(#[source] io::Error),
    #[error("cannot write the recording")]
    Recording(#[source] io::Error),
}

#[derive(Debug)]
struct Watched {
    id: usize,
    ring: Ring,
    stall: Option<Stalling>,
}

#[derive(Debug)]
struct Stalling {
    suspect: u64,
    since: Instant,
    seconds: u64,
    observer: Observer,
}

#[derive(Debug)]
struct Reader {
    examination: Examination,
    recording: Option<BufWriter<File>>,
    recording_error: Option<io::Error>,
}

impl Reader {
    fn read(&mut self, id: usize, line: &str) {
        self.examination.read(id, line);
        if let Some(out) = &mut self.recording {
            let written = recording::write(out, &mut self.examination, id, line);
            self.recording_error = self.recording_error.take().or(written.err());
        }
    }
}

impl Watched {
    /// Once a second, while the rules see what could be a hang, tells them what the threads do.
    fn observe(&mut self, reader: &mut Reader) {
        let Some((pid, suspect, gil)) = reader.examination.suspect(self.id) else {
            self.stall = None;
            return;
        };
        self.stall.take_if(|stall| stall.suspect != suspect);
        let stall = self.stall.get_or_insert_with(|| Stalling {
            suspect,
            since: Instant::now(),
            seconds: 0,
            observer: Observer::default(),
        });
        let seconds = stall.since.elapsed().as_secs();
        if seconds > mem::replace(&mut stall.seconds, seconds) {
            let threads = stall.observer.look(pid, &gil);
            let record = json!({"what": {"stalled": Stall { seconds, threads }}});
            reader.read(self.id, &record.to_string());
        }
    }
}

#[derive(Debug)]
struct Watcher {
    folder: Folder,
    reader: Reader,
    watched: Vec<Watched>,
    opened: usize,
}

impl Watcher {
    fn open_new_rings(&mut self) {
        for path in self.folder.files_of_processes() {
            if path.extension().is_none_or(|extension| extension != "ring") {
                continue;
            }
            match Ring::open(&path) {
                Ok(ring) => self.watched.push(Watched {
                    id: self.opened,
                    ring,
                    stall: None,
                }),
                Err(error) => {
                    let why = format!("the records of a process could not be opened: {error}");
                    self.reader.examination.gap(why);
                }
            }
            self.opened += 1;
            // Both ends have it mapped. If it stays, the folder's removal takes it.
            fs::remove_file(path).ok();
        }
    }

    /// Returns whether any records came.
    fn step(&mut self, tell: &mut dyn FnMut(&News)) -> bool {
        self.open_new_rings();
        let (reader, mut busy) = (&mut self.reader, false);
        self.watched.retain_mut(|watched| {
            let (id, ended) = (watched.id, watched.ring.is_abandoned());
            busy |= watched.ring.drain(|line| reader.read(id, line));
            match ended {
                true => reader.examination.close(id),
                false => watched.observe(reader),
            }
            !ended
        });
        reader.examination.take_news().iter().for_each(tell);
        busy
    }

    /// Asks every thread for its stack, and then tells the program to end.
    fn time_out(&mut self, program: &mut Program, tell: &mut dyn FnMut(&News)) {
        self.step(tell);
        let (ours, mut processes, mut asked) = (descendants(), Vec::new(), 0);
        for Watched { id, .. } in &self.watched {
            let Some((pid, signal)) = self.reader.examination.how_to_ask(*id) else {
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
            processes.push((*id, all));
        }
        let since = Instant::now();
        while self.reader.examination.answers() < asked && since.elapsed() < ANSWER {
            std::thread::sleep(BUSY);
            for watched in &mut self.watched {
                watched
                    .ring
                    .drain(|line| self.reader.read(watched.id, line));
            }
        }
        program.tell_to_end();
        for (id, threads) in processes {
            self.reader.examination.time_out(id, threads);
        }
    }

    fn follow(&mut self, mut program: Program, tell: &mut dyn FnMut(&News)) -> Ending {
        let ending = loop {
            if let Some(ending) = program.ending() {
                break ending;
            }
            if program.is_overdue() {
                self.time_out(&mut program, tell);
            }
            program.pause(if self.step(tell) { BUSY } else { IDLE });
        };
        let ended = Instant::now();
        self.step(tell);
        while !self.watched.is_empty() && ended.elapsed() < LINGER {
            std::thread::sleep(BUSY);
            self.step(tell);
        }
        let examination = &mut self.reader.examination;
        for watched in self.watched.drain(..) {
            examination.close(watched.id);
            examination
                .gap("a process outlived the program, and was not watched to its end".into());
        }
        if !self.folder.files_of_processes().is_empty() {
            let folder = env::temp_dir();
            examination.gap(format!(
                "a process could not set up its records: is {} full?",
                folder.display()
            ));
        }
        examination.take_news().iter().for_each(tell);
        ending
    }
}

/// Runs the program to its end, and calls `tell` with each finding as it is made.
///
/// This takes over the process's signals and children, so it is for the `main` of a command.
pub fn watch(options: &Options, tell: &mut dyn FnMut(&News)) -> Result<Report, Error> {
    let recording = options.recording.as_ref().map(File::create).transpose();
    let mut watcher = Watcher {
        folder: Folder::new().map_err(Error::Folder)?,
        reader: Reader {
            examination: Examination::new(&options.allowed),
            recording: recording.map_err(Error::Recording)?.map(BufWriter::new),
            recording_error: None,
        },
        watched: Vec::new(),
        opened: 0,
    };
    let mut command = Command::new(&options.program);
    command.args(&options.arguments);
    if options.timeout.is_some() {
        command.env("KERNGRAPH_DOCTOR_TIMEOUT", "1");
    }
    match env::var_os(INJECTION).filter(|other| !other.is_empty()) {
        None => watcher.folder.announce_to(&mut command),
        Some(other) => watcher.reader.examination.gap(format!(
            "another tool is attached ({INJECTION} is {}), and there is room for only one: run \
             without it",
            other.display()
        )),
    }
    let ending = match Program::start(command, options.timeout) {
        Ok(program) => watcher.follow(program, tell),
        Err(error) => {
            let why = format!("cannot run `{}`: {error}", options.program.display());
            watcher.reader.examination.gap(why);
            let missing = error.kind() == io::ErrorKind::NotFound;
            let status = if missing { 127 } else { 126 };
            Ending::NotStarted { status }
        }
    };

    let reader = watcher.reader;
    let flushed = reader.recording.map_or(Ok(()), |mut out| out.flush());
    if let Some(error) = reader.recording_error.or(flushed.err()) {
        return Err(Error::Recording(error));
    }
    let words = [&options.program].into_iter().chain(&options.arguments);
    let words = words.map(|word| word.to_string_lossy().into_owned());
    Ok(reader.examination.report(words.collect(), ending))
}
