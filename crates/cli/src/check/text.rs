//! The report of `check`, for a person.

use std::fmt::{Display, Formatter, Result};

use kerngraph_plan::diagnostic::{Plain, counted};
use kerngraph_plan::launch::{sides, words};

use super::repeats::span_numbers;
use super::report::{Checked, Instruction, Launch, Report, Span, Warning};
use super::speedup::Speedup;

/// A longer list of instructions is shown by its two ends.
const SPAN_LINES: usize = 24;
const WARNING_LINES: usize = 4;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let file = Plain(&self.file);
        for launch in self.kernels.iter().flat_map(|kernel| &kernel.launch) {
            errors(f, launch, &file)?;
        }
        for kernel in &self.kernels {
            self.heading(f, kernel)?;
            write!(f, "{}", kernel.speedup)?;
            if let Some(launch) = &kernel.launch {
                describe_launch(f, launch)?;
            }
            self.spans(f, kernel)?;
            self.warnings(f, kernel)?;
            if !kernel.unfollowed.is_empty() {
                writeln!(
                    f,
                    "\nnote: the code behind these is not in the file, so it is not checked"
                )?;
                list(
                    f,
                    &Vec::from_iter(&kernel.unfollowed),
                    self.shown(WARNING_LINES),
                )?;
            }
            writeln!(f)?;
        }
        if self.is_program {
            self.program_notes(f)?;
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
    fn shown(&self, most: usize) -> usize {
        if self.full { usize::MAX } else { most }
    }

    /// Groups of which only the first member is printed. With `--full`, each has one member.
    fn folded(&self, groups: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
        match self.full {
            true => (0..groups.iter().map(Vec::len).sum())
                .map(|one| vec![one])
                .collect(),
            false => groups,
        }
    }

    fn spans(&self, f: &mut Formatter<'_>, kernel: &Checked) -> Result {
        let mut previous = None;
        for group in self.folded(kernel.span_groups()) {
            let (index, repeats) = (group[0], &group[1..]);
            let span = &kernel.spans[index];
            write!(f, "\nspan {}{span}", index + 1)?;
            if !repeats.is_empty() {
                writeln!(
                    f,
                    "   = repeated as {}, which --full shows",
                    span_numbers(repeats)
                )?;
            }
            let mut all = span.lines();
            // The marks of one probe make spans that each extend the one before.
            if let Some(previous) = previous.replace(index) {
                let before = kernel.spans[previous].lines();
                if all.starts_with(&before) {
                    writeln!(f, "       | ... all of span {}, and then", previous + 1)?;
                    all.drain(..before.len());
                }
            }
            list(f, &all, self.shown(SPAN_LINES))?;
        }
        Ok(())
    }

    fn warnings(&self, f: &mut Formatter<'_>, kernel: &Checked) -> Result {
        for group in self.folded(kernel.warning_groups()) {
            let warning = &kernel.warnings[group[0]];
            writeln!(f, "\nwarning[{}]: {}", warning.code, warning.message)?;
            let first = warning.instructions.first();
            match first.and_then(|at| at.file.as_ref().zip(at.line)) {
                Some((file, line)) => writeln!(f, "  --> {}:{line}", Plain(file))?,
                None => writeln!(f, "  --> {}", Plain(&self.file))?,
            }
            list(
                f,
                &Vec::from_iter(&warning.instructions),
                self.shown(WARNING_LINES),
            )?;
            let spans =
                Vec::from_iter(group[1..].iter().filter_map(|&it| kernel.warnings[it].span));
            if !spans.is_empty() {
                writeln!(f, "   = the same holds for {}", span_numbers(&spans))?;
            } else if group.len() > 1 {
                writeln!(
                    f,
                    "   = the same holds in {}",
                    counted(group.len() - 1, "other place")
                )?;
            }
            explain(f, warning, kernel)?;
        }
        Ok(())
    }

    fn program_notes(&self, f: &mut Formatter<'_>) -> Result {
        if self.skipped_modules > 0 {
            let modules = counted(self.skipped_modules, "module");
            writeln!(
                f,
                "note: {modules} with no readable code for {} went unchecked\n",
                self.architecture
            )?;
        }
        let can = self.kernels.iter().filter(|it| it.speedup.guard).count();
        writeln!(
            f,
            "{can} of {} can be sped up",
            counted(self.kernels.len(), "kernel")
        )
    }

    fn heading(&self, f: &mut Formatter<'_>, kernel: &Checked) -> Result {
        write!(f, "kernel `{}`", Plain(&kernel.name))?;
        if let Some(member) = &kernel.member {
            write!(f, " in {}", Plain(member))?;
        }
        write!(f, ", for {}", self.architecture)?;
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

impl Display for Speedup {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Some(obstacle) = &self.obstacle else {
            return writeln!(f, "  can be sped up by guards and dependent launch");
        };
        let outcome = match self.guard {
            true => "can be sped up by guards, but not by dependent launch",
            false => "cannot be sped up",
        };
        writeln!(f, "  {outcome}: {}", Plain(&obstacle.reason))?;
        (obstacle.help.iter()).try_for_each(|help| writeln!(f, "   = help: {help}"))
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

fn describe_launch(f: &mut Formatter<'_>, launch: &Launch) -> Result {
    writeln!(f, "\nlaunch: {}", words(&launch.requested.0))?;
    match launch.errors.len() {
        0 => writeln!(f, "   = it breaks no rule")?,
        broken => writeln!(
            f,
            "   = it breaks {}, shown at the top",
            counted(broken, "rule")
        )?,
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
    Ok(())
}

fn errors(f: &mut Formatter<'_>, launch: &Launch, file: &Plain<'_>) -> Result {
    for error in &launch.errors {
        writeln!(f, "error[{}]: {}", error.code, Plain(&error.message))?;
        writeln!(f, "  --> {file}\n   = {}", error.reason)?;
        if let Some(nearest) = &launch.nearest {
            writeln!(
                f,
                "   = the nearest launch that fits: {}",
                words(&nearest.0)
            )?;
        }
        writeln!(f, "   = help: {}\n", error.help)?;
    }
    Ok(())
}
