//! Writes a fused module: its declarations, and its calls with the barriers between them.

use std::collections::{BTreeMap, BTreeSet};

use super::barriers::{Threads, Unordered, Work};
use super::early_return::{EarlyReturn, Values};
use super::header::header;
use super::member::Examined;
use super::paste::{Names, Pasted};
use super::program::volume;
use super::{Call, CannotFuse, FUSED_SYMBOL, FusedKernel, Instruction, Member, Selector, rounding};
use crate::load_order::KERNEL_BOUNDARY;

impl FusedKernel {
    /// A whole PTX module, with one entry named [`FUSED_SYMBOL`]. The same input gives the same text.
    ///
    /// It has no copy of a variable of the members' modules. `address_of` is given a member's index and
    /// the symbol of a `.global` or `.const` variable, and returns its global address.
    ///
    /// The module can have [variants](crate::Generator), which can wait if those of all members can.
    ///
    /// # Errors
    /// A member is not [fusable](crate::Generator::fusable) or does not [fit](super::Fusable::fits) its
    /// call, the members' targets do not go together, the parameters are too large, or the description
    /// is [malformed](CannotFuse::Malformed). Members that no call names are not looked at.
    pub fn text<E: From<CannotFuse>>(
        &self,
        members: &[Member<'_>],
        mut address_of: impl FnMut(usize, &str) -> Result<u64, E>,
    ) -> Result<String, E> {
        let calls = self.checked_calls(members)?;
        let called = BTreeSet::from_iter(calls.iter().map(|call| call.member));
        let generators = Vec::from_iter(called.iter().map(|&at| members[at].generator));
        // Each tag is in no name of its own module, so a name that contains them all is in none.
        let tags = BTreeSet::from_iter(generators.iter().map(|it| &*it.tag));
        let names = Names(tags.into_iter().chain(["_f"]).collect());

        let mut pasted = BTreeMap::new();
        for at in called {
            let member = Examined::new(members[at].generator, members[at].entry)?;
            pasted.insert(
                at,
                Pasted::new(member, at, &names, |symbol| address_of(at, symbol))?,
            );
        }
        for call in &calls {
            pasted[&call.member]
                .member
                .fusable
                .fits(call.block, self.block)?;
        }
        let mut writer = Writer {
            out: header(&generators, &self.params)?,
            kernel: self,
            members: &pasted,
            names: &names,
            unordered: Unordered::default(),
            part: None,
            skip: None,
            values: Values::default(),
            labels: 0,
        };
        writer.declarations(&calls)?;
        writer.entry(&calls)?;
        Ok(writer.out)
    }
}

pub(super) struct Writer<'w> {
    out: String,
    kernel: &'w FusedKernel,
    members: &'w BTreeMap<usize, Pasted<'w, 'w>>,
    pub names: &'w Names,
    pub unordered: Unordered,
    /// If only the first threads run the present code: their number, and the label at which the others
    /// wait. Neighbours share it, so that ptxas can forward values between them.
    part: Option<(u64, String)>,
    /// If the calls just before returned early by one test: that, their block, and the label to which
    /// the threads went.
    skip: Option<(EarlyReturn, [u32; 3], String)>,
    values: Values,
    labels: usize,
}

impl Writer<'_> {
    /// Appends statements, in which `#` stands for the start of the fused kernel's own names.
    pub fn emit(&mut self, statements: &str) {
        let start = self.names.of("");
        for line in statements.lines() {
            self.out
                .extend(["\t", &line.trim().replace('#', &start), "\n"]);
        }
    }

    /// A name for a label or a register that no other has.
    pub fn fresh(&mut self, what: &str) -> String {
        self.labels += 1;
        self.names.of(format_args!("{what}{}", self.labels))
    }

    pub fn label(&mut self, label: &str) {
        self.out.extend([label, ":\n"]);
    }

    fn declarations(&mut self, calls: &[&Call]) -> Result<(), CannotFuse> {
        let members = self.members.values();
        if let Some(prototype) = members.clone().find_map(Pasted::assert_prototype) {
            self.out.extend([prototype.trim_end_matches(';'), ";\n"]);
        }
        let largest = |size: fn(&Examined<'_>) -> u32| {
            members
                .clone()
                .map(|it| size(&it.member))
                .max()
                .unwrap_or(0)
        };
        if let align @ 1.. = largest(|it| it.shared.align) {
            let bytes = largest(|it| it.shared.bytes).max(1);
            self.emit(&format!(".shared .align {align} .b8 #shared[{bytes}];"));
        }
        if let align @ 1.. = largest(|it| it.dynamic_align) {
            self.emit(&format!(".extern .shared .align {align} .b8 #dynamic[];"));
        }
        members
            .clone()
            .for_each(|it| it.write_constants(&mut self.out));
        let copies = BTreeSet::from_iter(
            calls
                .iter()
                .map(|call| (call.member, call.keeps_read_only_loads)),
        );
        for (member, keeps_read_only_loads) in copies {
            self.members[&member].write_functions(&mut self.out, keeps_read_only_loads)?;
        }
        Ok(())
    }

    fn entry(&mut self, calls: &[&Call]) -> Result<(), CannotFuse> {
        let params = self.kernel.params.iter().enumerate().map(|(at, param)| {
            format!(
                "\n\t.param .align {} .b8 {}[{}]",
                param.align,
                self.names.param(at),
                param.bytes
            )
        });
        let (params, [x, y, z]) = (Vec::from_iter(params).join(","), self.kernel.block);
        self.out +=
            &format!("\n.visible .entry {FUSED_SYMBOL}({params}\n)\n.maxntid {x}, {y}, {z}\n{{\n");
        let locals = self.members.values().map(|it| &it.member.local);
        if let Some(align @ 1..) = locals.clone().map(|it| it.align).max() {
            let bytes = locals.map(|it| it.bytes).fold(1, u32::max);
            self.emit(&format!(".local .align {align} .b8 #local[{bytes}];"));
        }
        self.out += &rounding::hidden_zero(&self.names.of("zero"));
        self.emit(
            ".reg .pred #test, #go;
            .reg .b32 #thread, #word;
            .reg .b64 #at, #key, #operand;
            mov.u32 #thread, %tid.x;",
        );
        for (side, size, stride) in [("y", y, x), ("z", z, x * y)] {
            if size > 1 {
                self.emit(&format!(
                    "mov.u32 #word, %tid.{side};\nmad.lo.u32 #thread, #word, {stride}, #thread;"
                ));
            }
        }
        for block in BTreeSet::from_iter(calls.iter().map(|call| call.block)) {
            self.launch_indices(block);
        }
        self.body(&self.kernel.body)?;
        self.all_threads();
        self.out += "\tret;\n}\n";
        Ok(())
    }

    pub fn body(&mut self, body: &[Instruction]) -> Result<(), CannotFuse> {
        for instruction in body {
            match instruction {
                Instruction::Call(call) => self.call(call)?,
                Instruction::Barrier => self.unordered.request(),
                Instruction::Loop(it) => self.repeat(it)?,
                Instruction::Branch(it) => self.branch(it)?,
            }
        }
        Ok(())
    }

    fn call(&mut self, call: &Call) -> Result<(), CannotFuse> {
        let pasted = &self.members[&call.member];
        let early =
            (self.values).early_return(&pasted.member.code[&pasted.member.kernel], &call.args);
        self.begin(self.work_of_call(call));
        let is_same = |(last, block, _): &mut (EarlyReturn, _, _)| {
            early.is_some_and(|it| it.test == last.test) && *block == call.block
        };
        let label = match self.skip.take_if(is_same) {
            Some((.., label)) => label,
            None => {
                self.first_threads(volume(call.block));
                self.fresh("skipped")
            }
        };
        let [start, end] =
            ["start", "end"].map(|it| format!("{KERNEL_BOUNDARY}{}", self.fresh(it)));
        self.label(&start);
        pasted.write_body(&mut self.out, call, &end, early.map(|it| (it.at, &*label)))?;
        self.label(&end);
        self.skip = early.map(|early| (early, call.block, label));
        Ok(())
    }

    fn end_skip(&mut self) {
        if let Some((.., label)) = self.skip.take() {
            self.label(&label);
        }
    }

    /// Sets the registers that stand for `%tid` and the like in the members that have this block. With
    /// one read of each, ptxas sees that two members compute the same address.
    fn launch_indices(&mut self, block: [u32; 3]) {
        let (mut stride, threads) = (1, volume(block));
        for (side, size) in ["x", "y", "z"].into_iter().zip(block) {
            let specials = ["tid", "ntid", "ctaid", "nctaid"].map(|it| format!("%{it}.{side}"));
            let registers = specials
                .each_ref()
                .map(|it| self.names.launch_index(it, block));
            for (register, special) in registers.iter().zip(&specials) {
                self.emit(&format!(
                    ".reg .b32 {register};\nmov.u32 {register}, {special};"
                ));
            }
            if block != self.kernel.block {
                // The member was not compiled with these as constants, so they include the hidden zero.
                let [tid, ntid, ..] = &registers;
                self.emit(&format!("add.u32 {ntid}, #zero, {size};"));
                self.emit(&match size {
                    1 => format!("mov.u32 {tid}, #zero;"),
                    _ if u64::from(size) == threads => format!("mov.u32 {tid}, #thread;"),
                    _ => {
                        format!("div.u32 #word, #thread, {stride};\nrem.u32 {tid}, #word, {size};")
                    }
                });
            }
            stride *= size;
        }
    }

    /// Lets the first `count` threads, and no others, run what follows.
    pub fn first_threads(&mut self, count: u64) {
        self.end_skip();
        if self.part.as_ref().is_some_and(|part| part.0 == count) {
            return;
        }
        self.all_threads();
        if count < volume(self.kernel.block) {
            let label = self.fresh("others");
            self.emit(&format!(
                "setp.ge.u32 #test, #thread, {count};\n@#test bra {label};"
            ));
            self.part = Some((count, label));
        }
    }

    pub fn all_threads(&mut self) {
        self.end_skip();
        if let Some((_, label)) = self.part.take() {
            self.label(&label);
        }
    }

    /// Those that are meant by "every thread".
    pub fn whole_block(&self) -> Threads {
        threads_of(self.kernel.block)
    }

    pub fn barrier(&mut self) {
        self.all_threads();
        if self.whole_block() == Threads::Many {
            self.emit("bar.sync 0;");
        }
        self.unordered = Unordered::default();
    }

    /// Notes that `work` follows, after a barrier if it needs one.
    pub fn begin(&mut self, work: Work) {
        if self.unordered.needs_barrier(work) {
            self.barrier();
        }
        self.unordered.work = self.unordered.work.join(work);
    }

    fn work_of_call(&self, call: &Call) -> Work {
        Work {
            threads: threads_of(call.block),
            uses_shared: self.members[&call.member].member.uses_shared(),
        }
    }

    /// All that some statements may do.
    pub fn work_of(&self, body: &[Instruction]) -> Work {
        let all = |own, bodies: &mut dyn Iterator<Item = &Vec<Instruction>>| {
            bodies.fold(Work::by(own), |all, it| all.join(self.work_of(it)))
        };
        let each = body.iter().map(|instruction| match instruction {
            Instruction::Call(call) => self.work_of_call(call),
            Instruction::Barrier => Work::default(),
            Instruction::Loop(it) => all(Threads::First, &mut it.copies.iter().map(|copy| &copy.1)),
            Instruction::Branch(it) => match it.selector {
                Selector::If(_) => all(Threads::First, &mut it.arms.iter()),
                Selector::Switch { .. } => all(self.whole_block(), &mut it.arms.iter()),
            },
        });
        each.fold(Work::default(), Work::join)
    }
}

fn threads_of(block: [u32; 3]) -> Threads {
    if volume(block) == 1 {
        Threads::First
    } else {
        Threads::Many
    }
}
