//! From a user's file to machine code.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kerngraph::probe::Probe;
use kerngraph_driver::{Nvrtc, Program};
use tempfile::TempDir;

use super::speedup::Obstacle;
use crate::toolkit;

const LARGEST_FILE: u64 = 256 << 20;
const LARGEST_PROGRAM: u64 = 4 << 30;
const PROBE_HEADER: &str = "kerngraph/probe.cuh";

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Compiling")]
pub struct Args {
    /// Look for headers in this folder too
    #[arg(short = 'I', long, value_name = "DIR")]
    include: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', long, value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// What compiles a .cu file [default: nvcc if it is found]
    #[arg(long)]
    compiler: Option<Compiler>,
    /// More options for nvcc, NVRTC or ptxas
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Compiler {
    /// Takes host code too, and needs a C++ compiler
    Nvcc,
    /// Takes device code only, as `Device::compile` does, and instantiates the template in --kernel
    Nvrtc,
}

pub enum Input {
    Source(String),
    Ptx(String),
    /// PTX that may need symbols of other modules.
    RelocatablePtx(String),
    Cubin(Vec<u8>),
    /// A file that holds fat binaries.
    Program(Vec<u8>),
}

impl Input {
    pub fn read(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        let size = metadata.len();
        ensure!(metadata.is_file(), "it is not a plain file");
        let mut start = Vec::new();
        File::open(path)?.take(20).read_to_end(&mut start)?;
        let is_program = kerngraph_fatbin::is_container(&start);
        let limit = if is_program {
            LARGEST_PROGRAM
        } else {
            LARGEST_FILE
        };
        ensure!(
            size <= limit,
            "it has {size} bytes, and the limit is {limit}"
        );
        let bytes = fs::read(path)?;
        if is_program {
            return Ok(Self::Program(bytes));
        }
        if bytes.starts_with(b"\x7fELF") {
            return Ok(Self::Cubin(bytes));
        }
        let extension = path.extension().unwrap_or_default();
        ensure!(
            !bytes.contains(&0) && !extension.eq_ignore_ascii_case("cubin"),
            "it is neither text in UTF-8 nor a Linux program, library, object file, fat binary or cubin: save source as UTF-8, and unpack a compressed file"
        );
        let text = kerngraph_ptx::plain_text(&String::from_utf8_lossy(&bytes));
        Ok(match extension.eq_ignore_ascii_case("ptx") {
            true => Self::Ptx(text),
            false => Self::Source(text),
        })
    }
}

/// Machine code, and the scratch folder that it was made in.
pub struct Cubin {
    pub bytes: Vec<u8>,
    /// The symbol of the template that was instantiated for the check.
    pub instance: Option<String>,
    /// The PTX of the same kernels, or why there is none to use.
    pub ptx: Result<String, Obstacle>,
    /// Whether its module is a program's own, to which no variant can be added.
    pub is_in_program: bool,
    /// Whether a driver can load it as it is.
    pub linked: bool,
    /// The member of an archive that it is from.
    pub member: Option<String>,
    scratch: TempDir,
    /// Paths in the scratch folder, and the user's paths that they stand for.
    stand_ins: Vec<(PathBuf, PathBuf)>,
}

impl Cubin {
    pub fn disassemble(&self) -> Result<String> {
        fs::write(self.path(), &self.bytes)?;
        let mut nvdisasm = toolkit::command("nvdisasm")?;
        self.run(nvdisasm.arg("--print-line-info-inline").arg(self.path()))
    }

    fn path(&self) -> PathBuf {
        self.scratch.path().join("code.cubin")
    }

    fn stand_in(&mut self, name: &str, real: &Path) -> PathBuf {
        let path = self.scratch.path().join(name);
        self.stand_ins.push((path.clone(), real.into()));
        path
    }

    /// Puts the user's own paths in what a tool has printed.
    fn restore(&self, text: String) -> String {
        self.stand_ins.iter().fold(text, |text, (ours, real)| {
            let real = real.display().to_string().replace(char::is_control, "?");
            text.replace(&ours.display().to_string(), &real)
        })
    }

    fn run(&self, command: &mut std::process::Command) -> Result<String> {
        match toolkit::run(command) {
            Ok(printed) => Ok(self.restore(printed)),
            Err(error) => bail!(self.restore(format!("{error:#}"))),
        }
    }
}

impl Args {
    /// Only a cubin can do without an `architecture`.
    pub fn cubin(
        &self,
        input: Input,
        file: &Path,
        architecture: Option<&str>,
        kernel: Option<&str>,
    ) -> Result<Cubin> {
        let mut cubin = Cubin {
            bytes: Vec::new(),
            instance: None,
            ptx: Err(Obstacle::new(
                "no-ptx",
                "a cubin holds machine code only",
                Some("give kerngraph its source, or the output of `nvcc -ptx`"),
            )),
            is_in_program: false,
            linked: true,
            member: None,
            scratch: tempfile::tempdir().context("cannot make a scratch folder")?,
            stand_ins: Vec::new(),
        };
        let nvcc = || {
            self.compiler
                .map_or_else(|| toolkit::find("nvcc").is_some(), |c| c == Compiler::Nvcc)
        };
        match (input, architecture) {
            (Input::Cubin(bytes), _) => {
                cubin.stand_in("code.cubin", file);
                cubin.bytes = bytes;
            }
            (Input::Program(_), _) => bail!("it holds several modules"),
            (Input::Ptx(text), Some(sm)) => self.ptxas(&mut cubin, text, file, sm)?,
            (Input::RelocatablePtx(text), Some(sm)) => {
                cubin.linked = false;
                self.ptxas(&mut cubin, text, file, sm)?;
            }
            (Input::Source(text), Some(sm)) if nvcc() => self.nvcc(&mut cubin, &text, file, sm)?,
            (Input::Source(text), Some(sm)) => self.nvrtc(&mut cubin, &text, file, sm, kernel)?,
            (_, None) => bail!("give an architecture, such as --arch sm_90"),
        }
        Ok(cubin)
    }

    /// The file's own folder, then those that were given.
    fn folders<'a>(&'a self, file: &'a Path) -> impl Iterator<Item = &'a Path> {
        let own = file.parent().filter(|folder| *folder != Path::new(""));
        let given = self.include.iter().map(PathBuf::as_path);
        [own.unwrap_or(Path::new("."))].into_iter().chain(given)
    }

    fn ptxas(&self, cubin: &mut Cubin, text: String, file: &Path, sm: &str) -> Result<()> {
        let copy = cubin.stand_in("source.ptx", file);
        fs::write(&copy, &text)?;
        // PTX for `sm_90a` assembles only under that name, though it is for the same GPUs.
        let specific = format!("{sm}a");
        let is_specific = text.contains(&format!(".target {specific}"));
        let mut ptxas = toolkit::command("ptxas")?;
        ptxas
            .arg("-arch")
            .arg(if is_specific { &specific } else { sm })
            .args((!cubin.linked).then_some("--compile-only"));
        cubin.run(
            ptxas
                .args(&self.options)
                .arg(copy)
                .arg("-o")
                .arg(cubin.path()),
        )?;
        cubin.bytes = fs::read(cubin.path())?;
        cubin.ptx = Ok(text);
        Ok(())
    }

    /// nvcc hands its arguments to a shell, so paths and macros reach it as links and files.
    fn nvcc(&self, cubin: &mut Cubin, text: &str, file: &Path, sm: &str) -> Result<()> {
        let (copy, scratch) = (
            cubin.stand_in("source.cu", file),
            cubin.scratch.path().to_owned(),
        );
        fs::write(&copy, text)?;
        fs::create_dir(scratch.join("kerngraph"))?;
        fs::write(scratch.join(PROBE_HEADER), Probe::HEADER)?;
        let line = |define: &String| {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            format!("#define {name} {value}\n")
        };
        let macros = cubin.stand_in("macros.h", Path::new("--define"));
        fs::write(&macros, self.define.iter().map(line).collect::<String>())?;

        let mut nvcc = toolkit::command("nvcc")?;
        nvcc.args(["-cubin", "-lineinfo", "-arch", sm, "-include"])
            .arg(macros);
        for (index, folder) in self.folders(file).enumerate() {
            let link = cubin.stand_in(&format!("{index}.include"), folder);
            symlink(std::path::absolute(folder)?, &link)?;
            // As for a file compiled where it lies, its own folder serves only `#include "..."`.
            match index {
                0 => nvcc.arg(format!("-Xcompiler=-iquote,{}", link.display())),
                _ => nvcc.arg("-I").arg(link),
            };
        }
        nvcc.arg("-I").arg(&scratch).args(&self.options);
        // The PTX is one of the intermediate files.
        if !self
            .options
            .iter()
            .any(|it| it.contains("-keep") || it.contains("-save-temps"))
        {
            nvcc.args(["--keep", "--keep-dir"]).arg(&scratch);
        }
        cubin.run(nvcc.arg(copy).arg("-o").arg(cubin.path()))?;
        cubin.bytes = fs::read(cubin.path())?;
        let ptx = fs::read(scratch.join("source.ptx"));
        cubin.ptx = ptx
            .map(|bytes| String::from_utf8_lossy(&bytes).into())
            .map_err(|_| {
                let reason = "with these options, nvcc's PTX was not found";
                Obstacle::new("no-ptx", reason, Some("check the output of `nvcc -ptx`"))
            });
        Ok(())
    }

    fn nvrtc(
        &self,
        cubin: &mut Cubin,
        text: &str,
        file: &Path,
        sm: &str,
        kernel: Option<&str>,
    ) -> Result<()> {
        let mut options = vec![format!("-arch={sm}"), "-lineinfo".into()];
        options.extend(
            self.folders(file)
                .map(|folder| format!("-I{}", folder.display())),
        );
        options.extend(self.define.iter().map(|define| format!("-D{define}")));
        options.extend_from_slice(&self.options);
        let template = kernel.filter(|name| name.ends_with('>')).map(String::from);
        let name = cubin.stand_in("source.cu", file);
        let compiled = Nvrtc::find(None)?.compile(&Program {
            source: text,
            file_name: &name.to_string_lossy(),
            headers: &[(PROBE_HEADER, Probe::HEADER)],
            options: &options,
            name_expressions: template.as_slice(),
        });
        let compiled = compiled.map_err(|error| anyhow!(cubin.restore(error.to_string())))?;
        cubin.bytes = compiled
            .cubin
            .context("NVRTC made no machine code with these options")?;
        cubin.ptx = Ok(compiled.ptx);
        cubin.instance = compiled.lowered_names.into_iter().next();
        Ok(())
    }
}
