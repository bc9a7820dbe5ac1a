//! The report of `check`, for a person.

use std::fmt::{Display, Formatter, Result};

use kerngraph_plan::diagnostic::{Plain, counted};
use kerngraph_plan::launch::{sides, words};

use super::report::{Checked, Instruction, Launch, Report, Span, Warning};

/// A longer list of instructions is shown by its two ends.
const SPAN_LINES: usize = 24;
const WARNING_LINES: usize = 4;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let file = Plain(&self.file);
        let shown = |most| if self.full { usize::MAX } else { most };
        for kernel in &self.kernels {
            self.heading(f, kernel)?;
            for (index, span) in kernel.spans.iter().enumerate() {
                write!(f, "\nspan {}{span}", index + 1)?;
                let mut all = span.lines();
                // The marks of one probe make spans that each extend the one before.
                let before = kernel.spans[..index].last().map(Span::lines);
                if let Some(before) = before.filter(|before| all.starts_with(before)) {
                    writeln!(f, "       | ... all of span {index}, and then")?;
                    all.drain(..before.len());
                }
                list(f, &all, shown(SPAN_LINES))?;
            }
            for warning in &kernel.warnings {
                writeln!(f, "\nwarning[{}]: {}", warning.code, warning.message)?;
                match warning
                    .instructions
                    .first()
                    .and_then(|at| at.file.as_ref().zip(at.line))
                {
                    Some((file, line)) => writeln!(f, "  --> {}:{line}", Plain(file))?,
                    None => writeln!(f, "  --> {file}")?,
                }
                list(
                    f,
                    &Vec::from_iter(&warning.instructions),
                    shown(WARNING_LINES),
                )?;
                explain(f, warning, kernel)?;
            }
            if !kernel.unfollowed.is_empty() {
                writeln!(
                    f,
                    "\nnote: the code behind these is not in the file, so it is not checked"
                )?;
                list(f, &Vec::from_iter(&kernel.unfollowed), shown(WARNING_LINES))?;
            }
            if let Some(launch) = &kernel.launch {
                verdict(f, launch, &file)?;
            }
            writeln!(f)?;
        }
        let total = |noun, count: fn(&Checked) -> usize| {
            counted(self.kernels.iter().map(count).sum::<usize>(), noun)
        };
        let (spans, errors) = (
            total("span", |k| k.spans.len()),
            total("error", Checked::errors),
        );
        writeln!(
            f,
            "{spans}, {errors}, {}",
            total("warning", |k| k.warnings.len())
        )
    }
}

impl Report {
    fn heading(&self, f: &mut Formatter<'_>, kernel: &Checked) -> Result {
        write!(
            f,
            "kernel `{}`, for {}",
            Plain(&kernel.name),
            self.architecture
        )?;
        if let Some(device) = &self.device {
            write!(f, " on {}", Plain(device))?;
        }
        write!(f, "\n  ")?;
        if let Some(registers) = kernel.registers {
            write!(f, "{registers} registers, ")?;
        }
        let (bytes, threads) = (kernel.static_shared_bytes, kernel.max_threads_per_block);
        write!(
            f,
            "{bytes} bytes of static shared memory, up to {threads} threads in a block"
        )?;
        if let Some(cluster) = kernel.required_cluster {
            write!(f, ", clusters of {}", sides(cluster))?;
        }
        writeln!(f)
    }
}

impl Span {
    fn lines(&self) -> Vec<&Instruction> {
        let opened = [&self.start].into_iter().chain(&self.instructions);
        opened.chain([&self.end]).collect()
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(mark) = self.mark {
            write!(f, ", until {mark}()")?;
        }
        let count = counted(self.instructions.len(), "instruction");
        writeln!(f, ": {count} between the clock reads")?;
        if self.branches {
            writeln!(
                f,
                "   = it branches, so which of them run, and how often, is uncertain"
            )?;
        }
        if !self.subtracted {
            writeln!(
                f,
                "   = the kernel is not seen to subtract these two reads; they are neighbours"
            )?;
        }
        Ok(())
    }
}

fn list(f: &mut Formatter<'_>, all: &[&Instruction], most: usize) -> Result {
    let hidden = most / 2..all.len().saturating_sub(most / 2);
    for (index, one) in all.iter().enumerate() {
        if hidden.len() < 2 || !hidden.contains(&index) {
            let line = one.line.map_or(String::new(), |line| line.to_string());
            writeln!(f, "{line:>6} | {:04x}  {}", one.offset, Plain(&one.text))?;
        } else if index == hidden.start {
            writeln!(f, "       | ... {} more, which --full shows", hidden.len())?;
        }
    }
    Ok(())
}

fn explain(f: &mut Formatter<'_>, warning: &Warning, kernel: &Checked) -> Result {
    writeln!(f, "   = {}", warning.reason)?;
    if warning
        .span
        .is_some_and(|span| !kernel.spans[span].subtracted)
    {
        writeln!(
            f,
            "   = uncertain: these two clock reads may not be meant as a pair"
        )?;
    } else if !warning.certain {
        writeln!(
            f,
            "   = uncertain: it holds on some paths only, and branches may rule those out"
        )?;
    }
    writeln!(f, "   = help: {}", warning.help)
}

fn verdict(f: &mut Formatter<'_>, launch: &Launch, file: &Plain<'_>) -> Result {
    writeln!(f, "\nlaunch: {}", words(&launch.requested.0))?;
    if launch.errors.is_empty() {
        writeln!(f, "   = it breaks no rule")?;
    }
    if let Some(blocks) = launch.resident_blocks {
        writeln!(
            f,
            "   = the GPU holds {} at once",
            counted(blocks, "such block")
        )?;
    }
    for rule in &launch.undecided {
        writeln!(f, "   = not checked: {rule}, which needs a GPU (--device)")?;
    }
    for opt_in in &launch.opt_ins {
        writeln!(
            f,
            "\nnote[{}]: kerngraph opts in for this launch",
            opt_in.code
        )?;
        writeln!(
            f,
            "   = {}\n   = help: in another program, {}",
            opt_in.reason, opt_in.help
        )?;
    }
    for error in &launch.errors {
        writeln!(f, "\nerror[{}]: {}", error.code, Plain(&error.message))?;
        writeln!(f, "  --> {file}\n   = {}", error.reason)?;
        if let Some(nearest) = &launch.nearest {
            writeln!(
                f,
                "   = the nearest launch that fits: {}",
                words(&nearest.0)
            )?;
        }
        writeln!(f, "   = help: {}", error.help)?;
    }
    Ok(())
}
