//! Runs the program, passes signals on to it, and ends it when its time is up.

use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, io, ptr};

use libc::c_int;

use super::threads::tasks;
use crate::report::Ending;

const PASSED_ON: [c_int; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];
/// How long a program has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before anything else uses it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn send(pid: u32, signal: c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid as libc::pid_t, signal) };
}

/// Ends this process as `signal` ended the program, so that a shell sees the same.
pub fn die_by(signal: c_int) {
    // SAFETY: the calls take plain values and a valid set. A core of this process would only
    // replace the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(&[signal]), ptr::null_mut());
        libc::raise(signal);
    }
}

/// The descendants of this process, which adopts those that lose their parent.
pub fn descendants() -> Vec<u32> {
    let mut found = vec![std::process::id()];
    let mut at = 0;
    while let Some(&pid) = found.get(at) {
        for task in tasks(pid) {
            let children = fs::read_to_string(task.join("children")).unwrap_or_default();
            found.extend(children.split_whitespace().flat_map(str::parse::<u32>));
        }
        at += 1;
    }
    found.split_off(1)
}

/// It shares our process group, so that it keeps the terminal.
pub struct Program {
    child: Child,
    deadline: Option<Instant>,
    told_to_end: Option<Instant>,
    signals: libc::sigset_t,
}

impl Program {
    /// The calling thread must be the only one: from now on it takes signals only in `pause`.
    pub fn start(mut command: Command, timeout: Option<Duration>) -> io::Result<Self> {
        let signals = set_of(&[&PASSED_ON[..], &[libc::SIGCHLD]].concat());
        let mut inherited = set_of(&[]);
        // SAFETY: the sets are valid, and the closure makes one async-signal-safe call.
        unsafe {
            libc::sigprocmask(libc::SIG_BLOCK, &signals, &mut inherited);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            command.pre_exec(move || {
                libc::sigprocmask(libc::SIG_SETMASK, &inherited, ptr::null_mut());
                Ok(())
            });
        }
        Ok(Self {
            child: command.spawn()?,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            told_to_end: None,
            signals,
        })
    }

    /// Sleeps until a signal comes, at the longest for `time`, which is under a second.
    pub fn pause(&self, time: Duration) {
        let limit = libc::timespec {
            tv_sec: 0,
            tv_nsec: time.subsec_nanos().into(),
        };
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the pointers are valid, and zeros are a valid `siginfo_t`.
        let (signal, sender, leads_session) = unsafe {
            let signal = libc::sigtimedwait(&self.signals, info.as_mut_ptr(), &limit);
            let leads_session = libc::getsid(0) == libc::getpid();
            (signal, info.assume_init().si_code, leads_session)
        };
        // What the terminal sends reaches the whole group by itself, but a hang-up only its leader.
        let reached = sender == libc::SI_KERNEL && !(signal == libc::SIGHUP && leads_session);
        if PASSED_ON.contains(&signal) && !reached {
            send(self.child.id(), signal);
        }
    }

    fn send_to_all(&self, signal: c_int) {
        let mut all = descendants();
        if !all.contains(&self.child.id()) {
            all.push(self.child.id());
        }
        all.into_iter().for_each(|pid| send(pid, signal));
    }

    /// Collects the program, and any adopted process, that has ended.
    fn reap(&self) -> Option<std::process::ExitStatus> {
        let mut status = 0;
        loop {
            // SAFETY: `status` is valid to write to.
            let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
            if pid <= 0 || pid as u32 == self.child.id() {
                return (pid > 0).then(|| ExitStatusExt::from_raw(status));
            }
        }
    }

    /// Whether its time is up, and it has not been told yet.
    pub fn is_overdue(&self) -> bool {
        self.told_to_end.is_none() && self.deadline.is_some_and(|at| at <= Instant::now())
    }

    pub fn tell_to_end(&mut self) {
        self.send_to_all(libc::SIGTERM);
        self.told_to_end = Some(Instant::now());
    }

    /// How the program ended, once it has. It must not be asked again after that.
    pub fn ending(&self) -> Option<Ending> {
        let Some(status) = self.reap() else {
            if self.told_to_end.is_some_and(|told| told.elapsed() > GRACE) {
                self.send_to_all(libc::SIGKILL);
            }
            return None;
        };
        if self.told_to_end.is_some() {
            for pid in descendants() {
                send(pid, libc::SIGKILL);
            }
            return Some(Ending::TimedOut);
        }
        Some(match status.signal() {
            Some(signal) => Ending::Killed { signal },
            None => Ending::Exited {
                status: status.code().unwrap_or(1) as u8,
            },
        })
    }
}
