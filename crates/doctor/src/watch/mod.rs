//! Runs a program under the recorder, and hands its records to a listener as they come.

mod doctor;
mod folder;
mod program;
mod ring;
mod threads;

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::process::Process;
use crate::recording;
use crate::report::Ending;
use crate::stack::Frame;
pub use doctor::watch;
pub use folder::find_cupti;
use folder::{Folder, INJECTION};
use program::Program;
pub use program::die_by;
use ring::Ring;

/// The sleep between two looks at the rings, while records come and while none do.
const BUSY: Duration = Duration::from_micros(500);
const IDLE: Duration = Duration::from_millis(5);
/// How long processes that outlive the program are waited for.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Options {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub timeout: Option<Duration>,
    /// Where to keep a recording, for this crate's tests.
    pub recording: Option<PathBuf>,
}

impl Options {
    pub(crate) fn words(&self) -> Vec<String> {
        let words = [&self.program].into_iter().chain(&self.arguments);
        Vec::from_iter(words.map(|word| word.to_string_lossy().into_owned()))
    }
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

/// Takes the records of a program's processes, which are numbered as they start.
pub(crate) trait Listener: Sized {
    /// Adds to the environment in which the program loads the recorder.
    fn configure(&self, _command: &mut Command, _recorder: &Path) {}

    fn read(&mut self, id: usize, line: &str);

    /// The frames of a stack that a process has described, and that process.
    fn stack(&mut self, id: usize, stack: u64) -> (Rc<[Frame]>, &Process);

    /// The process will write no more.
    fn close(&mut self, id: usize);

    /// Notes something that could not be watched.
    fn gap(&mut self, why: String);

    /// Looks at a live process from outside. It may give a record for that process.
    fn observe(&mut self, _id: usize) -> Option<String> {
        None
    }

    /// It has been given all records so far.
    fn caught_up(&mut self) {}

    fn time_out(_watcher: &mut Watcher<Self>, program: &mut Program) {
        program.tell_to_end();
    }
}

struct Reader<L> {
    listener: L,
    recording: Option<BufWriter<File>>,
    recording_error: Option<io::Error>,
}

impl<L: Listener> Reader<L> {
    fn read(&mut self, id: usize, line: &str) {
        self.listener.read(id, line);
        if let Some(out) = &mut self.recording {
            let written = recording::write(out, &mut self.listener, id, line);
            self.recording_error = self.recording_error.take().or(written.err());
        }
    }
}

pub(crate) struct Watcher<L> {
    folder: Folder,
    reader: Reader<L>,
    /// Each with the number of its process.
    rings: Vec<(usize, Ring)>,
    opened: usize,
}

impl<L: Listener> Watcher<L> {
    fn open_new_rings(&mut self) {
        for path in self.folder.files_of_processes() {
            if path.extension().is_none_or(|extension| extension != "ring") {
                continue;
            }
            match Ring::open(&path) {
                Ok(ring) => self.rings.push((self.opened, ring)),
                Err(error) => {
                    let why = format!("the records of a process could not be opened: {error}");
                    self.reader.listener.gap(why);
                }
            }
            self.opened += 1;
            // Both ends have it mapped. If it stays, the folder's removal takes it.
            fs::remove_file(path).ok();
        }
    }

    /// Returns whether any records came.
    fn step(&mut self) -> bool {
        self.open_new_rings();
        let (reader, mut busy) = (&mut self.reader, false);
        self.rings.retain_mut(|(id, ring)| {
            let (id, ended) = (*id, ring.is_abandoned());
            busy |= ring.drain(|line| reader.read(id, line));
            if ended {
                reader.listener.close(id);
            } else if let Some(record) = reader.listener.observe(id) {
                reader.read(id, &record);
            }
            !ended
        });
        reader.listener.caught_up();
        busy
    }

    fn follow(&mut self, mut program: Program) -> Ending {
        let ending = loop {
            if let Some(ending) = program.ending() {
                break ending;
            }
            if program.is_overdue() {
                L::time_out(self, &mut program);
            }
            program.pause(if self.step() { BUSY } else { IDLE });
        };
        let ended = Instant::now();
        self.step();
        while !self.rings.is_empty() && ended.elapsed() < LINGER {
            std::thread::sleep(BUSY);
            self.step();
        }
        let listener = &mut self.reader.listener;
        for (id, _) in self.rings.drain(..) {
            listener.close(id);
            listener.gap("a process outlived the program, and was not watched to its end".into());
        }
        if !self.folder.files_of_processes().is_empty() {
            let folder = env::temp_dir();
            listener.gap(format!(
                "a process could not set up its records: is {} full?",
                folder.display()
            ));
        }
        listener.caught_up();
        ending
    }
}

/// Runs the program to its end. This takes over the process's signals and children.
pub(crate) fn run<L: Listener>(options: &Options, listener: L) -> Result<(L, Ending), Error> {
    let recording = options.recording.as_ref().map(File::create).transpose();
    let mut watcher = Watcher {
        folder: Folder::new().map_err(Error::Folder)?,
        reader: Reader {
            listener,
            recording: recording.map_err(Error::Recording)?.map(BufWriter::new),
            recording_error: None,
        },
        rings: Vec::new(),
        opened: 0,
    };
    let (mut command, listener) = (Command::new(&options.program), &mut watcher.reader.listener);
    command.args(&options.arguments);
    if options.timeout.is_some() {
        command.env("KERNGRAPH_DOCTOR_TIMEOUT", "1");
    }
    match env::var_os(INJECTION).filter(|other| !other.is_empty()) {
        None => {
            watcher.folder.announce_to(&mut command);
            listener.configure(&mut command, &watcher.folder.recorder());
        }
        Some(other) => listener.gap(format!(
            "another tool is attached ({INJECTION} is {}), and there is room for only one: run \
             without it",
            other.display()
        )),
    }
    let ending = match Program::start(command, options.timeout) {
        Ok(program) => watcher.follow(program),
        Err(error) => {
            listener.gap(format!(
                "cannot run `{}`: {error}",
                options.program.display()
            ));
            let missing = error.kind() == io::ErrorKind::NotFound;
            let status = if missing { 127 } else { 126 };
            Ending::NotStarted { status }
        }
    };

    let reader = watcher.reader;
    let flushed = reader.recording.map_or(Ok(()), |mut out| out.flush());
    match reader.recording_error.or(flushed.err()) {
        Some(error) => Err(Error::Recording(error)),
        None => Ok((reader.listener, ending)),
    }
}
