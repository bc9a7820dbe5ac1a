//! The device code in an executable, a library, an object file, an archive or a fat binary.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kerngraph_fatbin::{FatBinary, Image, Kind, RunningCode, Unusable, cubin_kernels};
use kerngraph_plan::diagnostic::Plain;
use kerngraph_plan::launch;
use kerngraph_ptx::Module;

use super::build::{self, Cubin, Input};
use super::speedup::Obstacle;
use crate::machine::name_of;

pub struct Program<'a> {
    file: &'a Path,
    binaries: Vec<FatBinary<'a>>,
}

/// The code of one source file, or of one device link, that a GPU would run.
pub struct Unit<'p> {
    binary: &'p FatBinary<'p>,
    /// The machine code if some suits the GPU, as the driver prefers it. Otherwise the PTX.
    image: &'p Image<'p>,
    sm: u32,
    pub symbols: Vec<String>,
    /// Whether it was built with `-rdc=true`, linked since or not.
    separately_compiled: bool,
}

impl<'a> Program<'a> {
    pub fn new(file: &'a Path, bytes: &'a [u8]) -> Result<Self> {
        let program = Self {
            file,
            binaries: kerngraph_fatbin::find(bytes),
        };
        ensure!(
            program.images().next().is_some(),
            "{} has no CUDA code that can be read: it has no kernel of its own, is damaged or a thin \
             archive, or was built with -dlto or --concat. If its kernels are in a library, check that",
            program.name()
        );
        Ok(program)
    }

    fn name(&self) -> String {
        Plain(&self.file.display().to_string()).to_string()
    }

    fn images(&self) -> impl Iterator<Item = &Image<'a>> {
        self.binaries.iter().flat_map(|binary| &binary.images)
    }

    fn architectures(&self) -> String {
        let all: BTreeSet<_> = self.images().map(|image| image.architecture).collect();
        Vec::from_iter(all.iter().map(ToString::to_string)).join(", ")
    }

    /// The newest compute capability that it has code for, among those whose limits are known.
    pub fn newest(&self) -> Result<(u32, u32)> {
        let all = self
            .images()
            .map(|it| (it.architecture.sm / 10, it.architecture.sm % 10));
        let known = all.filter(|&compute| launch::architecture(compute).is_some());
        known.max().with_context(|| {
            let (name, all) = (self.name(), self.architectures());
            format!("{name} has code only for {all}: give an architecture, such as --arch sm_90")
        })
    }

    /// The units that have kernels, and the number of fat binaries that have no readable code for
    /// this compute capability.
    pub fn units(&self, compute: (u32, u32)) -> Result<(Vec<Unit<'_>>, usize)> {
        let sm = compute.0 * 10 + compute.1;
        let mut units = Vec::from_iter(self.binaries.iter().filter_map(|it| Unit::new(it, sm)));
        let skipped = self.binaries.len() - units.len();
        units.retain(|unit| !unit.symbols.is_empty());
        ensure!(
            !units.is_empty(),
            "{} has no kernel that {} can run; its code is for {}: choose one with --arch",
            self.name(),
            name_of(compute),
            self.architectures()
        );

        // A device link leaves its inputs in the program, but only its result runs.
        let symbols = |relocatable| -> HashSet<String> {
            let chosen = units
                .iter()
                .filter(|it| it.binary.relocatable == relocatable);
            chosen.flat_map(|it| it.symbols.iter().cloned()).collect()
        };
        let (inputs, linked) = (symbols(true), symbols(false));
        units.retain(|it| {
            !it.binary.relocatable || !it.symbols.iter().any(|it| linked.contains(it))
        });
        for unit in &mut units {
            let has_ptx = unit
                .binary
                .images
                .iter()
                .any(|image| image.kind == Kind::Ptx);
            unit.separately_compiled |=
                !has_ptx && unit.symbols.iter().any(|it| inputs.contains(it));
        }
        Ok((units, skipped))
    }
}

impl<'p> Unit<'p> {
    fn new(binary: &'p FatBinary<'p>, sm: u32) -> Option<Self> {
        let image = binary
            .best(Kind::Cubin, sm)
            .or(binary.best(Kind::Ptx, sm))?;
        let symbols = match image.kind {
            Kind::Cubin => (cubin_kernels(&image.bytes()?).into_iter().map(String::from)).collect(),
            Kind::Ptx => {
                let text = image.ptx()?;
                let module = Module::parse(&text).ok()?;
                module.entries().iter().map(|it| it.name.clone()).collect()
            }
        };
        Some(Self {
            binary,
            image,
            sm,
            symbols,
            separately_compiled: binary.relocatable,
        })
    }

    /// Its machine code. If it has only PTX, that is assembled.
    pub fn cubin(&self, build: &build::Args, file: &Path) -> Result<Cubin> {
        let input = match self.image.kind {
            Kind::Cubin => self.image.bytes().map(|bytes| Input::Cubin(bytes.into())),
            Kind::Ptx if self.binary.relocatable => self.image.ptx().map(Input::RelocatablePtx),
            Kind::Ptx => self.image.ptx().map(Input::Ptx),
        };
        let input = input.context("its code is damaged")?;
        let mut cubin = build.cubin(input, file, Some(&format!("sm_{}", self.sm)), None)?;
        cubin.ptx = self.ptx();
        cubin.is_in_program = true;
        cubin.linked = !self.binary.relocatable;
        cubin.member = (self.binary.member).map(|name| String::from_utf8_lossy(name).into());
        Ok(cubin)
    }

    /// The PTX that kerngraph could be given for this GPU.
    fn ptx(&self) -> Result<String, Obstacle> {
        let sm = self.sm;
        if self.separately_compiled {
            let reason = "it was built with -rdc=true, so its PTX is not linked";
            let help = "build its file without -rdc=true, or CMake's CUDA_SEPARABLE_COMPILATION";
            return Err(Obstacle::new("separate-compilation", reason, Some(help)));
        }
        // Machine code is taken to have been made from PTX for its own architecture.
        let usable = self.binary.best(Kind::Ptx, sm);
        let ptx_sm = self.image.architecture.sm;
        match self.binary.ptx_of(RunningCode { sm, ptx_sm }) {
            Ok(text) => return Ok(text),
            Err(why @ Unusable::OtherTarget { .. }) => {
                return Err(Obstacle::new("other-target", why, None));
            }
            Err(why @ Unusable::AssemblerOption(_)) => {
                return Err(Obstacle::new("assembler-option", why, None));
            }
            Err(_) => {}
        }
        if usable.is_some() || self.binary.incomplete {
            let reason = "part of its fat binary is damaged, or in a form that is not known";
            return Err(Obstacle::new("unreadable-ptx", reason, None));
        }
        let help = format!("build it with -arch=sm_{sm}; in CMake, use `{sm}` and not `{sm}-real`");
        let reason = match self.binary.images.iter().find(|it| it.kind == Kind::Ptx) {
            Some(other) => format!(
                "its PTX is for {}, which sm_{sm} cannot run",
                other.architecture
            ),
            None => "it was built with machine code only".into(),
        };
        Err(Obstacle::new("no-ptx", reason, Some(&help)))
    }
}
