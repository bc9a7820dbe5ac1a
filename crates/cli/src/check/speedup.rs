//! What kerngraph can do with a kernel, judged by its PTX, and what would let it do more.

use std::collections::HashMap;

use kerngraph_ptx::{CannotWait, Generator, Refusal};
use serde::Serialize;

/// Part of the JSON, so fields are only ever added.
#[derive(Clone, Serialize)]
pub struct Speedup {
    /// Whether it can skip itself, which spares loops and branches their conditional nodes.
    pub guard: bool,
    /// Whether it can start while the kernel before it ends.
    pub dependent_launch: bool,
    /// Why one of those is false.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Serialize)]
pub struct Obstacle {
    pub code: &'static str,
    pub reason: String,
    pub help: Option<String>,
}

impl Obstacle {
    pub fn new(code: &'static str, reason: impl ToString, help: Option<&str>) -> Self {
        Self {
            code,
            reason: reason.to_string(),
            help: help.map(String::from),
        }
    }
}

impl From<Obstacle> for Speedup {
    fn from(obstacle: Obstacle) -> Self {
        Self {
            guard: false,
            dependent_launch: false,
            obstacle: Some(obstacle),
        }
    }
}

/// The speedup of each kernel of one module.
pub struct Speedups {
    by_symbol: HashMap<String, Speedup>,
    /// For a kernel that has no PTX to judge.
    otherwise: Obstacle,
}

impl Speedups {
    /// `ptx` is the module's PTX, or why there is none. `compute` is the GPU's compute capability.
    pub fn new(ptx: Result<&str, &Obstacle>, is_in_program: bool, compute: (u32, u32)) -> Self {
        let unreadable = |error| {
            let reason = format!("its PTX cannot be read: {error}");
            Obstacle::new("unreadable-ptx", reason, None)
        };
        let read = if is_in_program {
            Generator::for_loaded
        } else {
            Generator::new
        };
        let generator = ptx
            .map_err(Obstacle::clone)
            .and_then(|ptx| read(ptx, compute >= (9, 0)).map_err(unreadable));
        let mut by_symbol = HashMap::new();
        if let Ok(generator) = &generator {
            for (index, entry) in generator.module().entries().iter().enumerate() {
                by_symbol.insert(entry.name.clone(), judge(generator, index));
            }
        }
        let absent = || Obstacle::new("no-ptx", "it is not in its module's PTX", None);
        Self {
            by_symbol,
            otherwise: generator.err().unwrap_or_else(absent),
        }
    }

    pub fn of(&self, symbol: &str) -> Speedup {
        let known = self.by_symbol.get(symbol).cloned();
        known.unwrap_or_else(|| self.otherwise.clone().into())
    }
}

fn judge(generator: &Generator, entry: usize) -> Speedup {
    match generator.support(entry) {
        Err(refusal) => refused(refusal).into(),
        Ok(support) => Speedup {
            guard: true,
            dependent_launch: support.wait.is_ok(),
            obstacle: support.wait.as_ref().err().map(cannot_wait),
        },
    }
}

fn refused(refusal: &Refusal) -> Obstacle {
    let (code, help) = match refusal {
        Refusal::LaunchControl(_) => ("launch-control", None),
        Refusal::LaunchesKernels => (
            "device-launch",
            Some("make the inner launch a step of the graph"),
        ),
        Refusal::ExternalCall(_) => (
            "external-call",
            Some("define the function in the kernel's own file, or in a header"),
        ),
        Refusal::AddressSize => ("address-size", Some("compile it with 64-bit addresses")),
        Refusal::Debug => ("debug-build", Some("build it with -lineinfo instead of -G")),
        Refusal::OwnVariables => (
            "own-variables",
            Some("declare the variables outside the kernel"),
        ),
        Refusal::OpaqueParameter => (
            "opaque-parameter",
            Some("pass a texture or surface object instead of a reference"),
        ),
        Refusal::Inseparable(_) => ("inseparable", None),
        Refusal::NoRoom { .. } => (
            "parameter-size",
            Some("pass the largest argument by pointer"),
        ),
    };
    Obstacle::new(code, refusal, help)
}

fn cannot_wait(cause: &CannotWait) -> Obstacle {
    let (code, help) = match cause {
        CannotWait::Unavailable => {
            let reason = "that needs compute capability 9.0";
            return Obstacle::new("gpu-too-old", reason, None);
        }
        CannotWait::CachedReads => (
            "cached-reads",
            Some("pass the values as arguments, or read them from global memory"),
        ),
        CannotWait::BatchedLoads => ("batched-loads", None),
        CannotWait::Unknown(_) => ("unknown-instruction", None),
        CannotWait::OldTarget(_) => ("old-target", Some("compile it for sm_70 or later")),
    };
    Obstacle::new(code, cause, help)
}
