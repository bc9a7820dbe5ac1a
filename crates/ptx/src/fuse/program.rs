//! The description of a fused kernel. A `usize` that names a parameter indexes
//! [`FusedKernel::params`].

use super::CannotFuse;
use crate::generator::Generator;

/// The deepest nesting of loops and branches.
const MAX_DEPTH: usize = 64;
const MAX_THREADS: u64 = 1024;

/// A kernel that runs others in turn.
///
/// Conditions, branches, and a loop's `index`, `count` and `cancel` need a grid of one block. The
/// barriers that they need are added. So is one between two members that both use shared memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FusedKernel {
    /// The block that it must be launched with.
    pub block: [u32; 3],
    /// Its parameters, in order.
    pub params: Vec<FusedParam>,
    /// What it does.
    pub body: Vec<Instruction>,
}

/// A parameter of a fused kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FusedParam {
    /// Its size.
    pub bytes: u32,
    /// Its alignment, which is at least that of each parameter that it stands for.
    pub align: u32,
}

/// A statement of a fused kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    /// Runs a member.
    Call(Call),
    /// What the block's threads did before comes before what they do after. It costs nothing where
    /// that holds anyway.
    Barrier,
    /// Repeats statements.
    Loop(FusedLoop),
    /// Chooses between statements.
    Branch(FusedBranch),
}

/// One run of a member.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// An index into the members that are given to [`FusedKernel::text`].
    pub member: usize,
    /// A fused parameter for each of the member's. Calls may share them.
    pub args: Vec<usize>,
    /// The member's own block. If that is not the fused block, the first threads run the member, and
    /// see the `%tid` and `%ntid` of this one.
    pub block: [u32; 3],
    /// If false, `ld.global.nc`, `ldu` and reads of the user's constants become ordinary loads. It
    /// must be false if the fused kernel may write what they read.
    pub keeps_read_only_loads: bool,
}

/// A test of a number in global memory, as a [`Prologue`](crate::Prologue) makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    /// A `u64` parameter: the number's address.
    pub address: usize,
    /// A `u64` parameter: the first of the shifted values that pass.
    pub low: usize,
    /// A `u64` parameter: how many more pass.
    pub span: usize,
    /// The number's size: 1, 2, 4 or 8.
    pub bytes: u8,
    /// Whether it is a floating-point number.
    pub is_float: bool,
}

/// A loop inside a fused kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FusedLoop {
    /// A `u64` parameter: the most trips.
    pub limit: usize,
    /// Trip `t` runs copy `t % len` if `t` is below the limit and that copy's condition holds.
    /// Otherwise the loop ends.
    pub copies: Vec<(Option<Condition>, Vec<Instruction>)>,
    /// Whether trip 0 skips its condition.
    pub first_is_untested: bool,
    /// A parameter with the address of a `u64` that holds `t` during trip `t`.
    pub index: Option<usize>,
    /// A parameter with the address of a `u64` that gets the number of trips when the loop ends.
    pub count: Option<usize>,
    /// A parameter with the address of a `u32` in host memory, which is read between trips about
    /// every 100 µs. If it is not 0, it is set to 2 and the loop ends.
    pub cancel: Option<usize>,
}

/// What chooses the arm of a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    /// Arm 0 if the condition holds, or else arm 1 if there is one.
    If(Condition),
    /// The arm whose index is an unsigned number in global memory, if there is such an arm.
    Switch {
        /// A `u64` parameter: the number's address.
        address: usize,
        /// The number's size: 1, 2, 4 or 8.
        bytes: u8,
    },
}

/// A branch inside a fused kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FusedBranch {
    /// What chooses the arm.
    pub selector: Selector,
    /// The statements of each arm.
    pub arms: Vec<Vec<Instruction>>,
}

/// A kernel that calls can name.
#[derive(Clone, Copy, Debug)]
pub struct Member<'g> {
    /// Its module.
    pub generator: &'g Generator,
    /// Its index in [`Module::entries`](crate::Module::entries).
    pub entry: usize,
}

/// The number of threads in a block.
pub(super) fn volume(block: [u32; 3]) -> u64 {
    (block.iter()).fold(1, |product: u64, &side| product.saturating_mul(side.into()))
}

fn require(holds: bool, rule: &'static str) -> Result<(), CannotFuse> {
    holds.then_some(()).ok_or(CannotFuse::Malformed(rule))
}

impl FusedKernel {
    /// Checks every index and size, and returns the calls in order.
    pub(super) fn checked_calls(&self, members: &[Member<'_>]) -> Result<Vec<&Call>, CannotFuse> {
        require(
            (1..=MAX_THREADS).contains(&volume(self.block)),
            "a block has 1 to 1024 threads",
        )?;
        let is_valid = |param: &FusedParam| param.bytes > 0 && param.align.is_power_of_two();
        require(
            self.params.iter().all(is_valid),
            "a parameter has a size, and a power of two as its alignment",
        )?;
        let mut calls = Vec::new();
        self.check_body(&self.body, 0, &mut calls)?;
        calls
            .iter()
            .try_for_each(|call| self.check_call(call, members))?;
        Ok(calls)
    }

    fn check_body<'k>(
        &self,
        body: &'k [Instruction],
        depth: usize,
        calls: &mut Vec<&'k Call>,
    ) -> Result<(), CannotFuse> {
        require(
            depth <= MAX_DEPTH,
            "loops and branches nest at most 64 deep",
        )?;
        for instruction in body {
            match instruction {
                Instruction::Call(call) => calls.push(call),
                Instruction::Barrier => {}
                Instruction::Loop(it) => {
                    require(!it.copies.is_empty(), "a loop has a copy")?;
                    let words = [Some(it.limit), it.index, it.count, it.cancel];
                    words
                        .into_iter()
                        .flatten()
                        .try_for_each(|at| self.check_word(at))?;
                    for (condition, copy) in &it.copies {
                        condition
                            .iter()
                            .try_for_each(|it| self.check_condition(it))?;
                        self.check_body(copy, depth + 1, calls)?;
                    }
                }
                Instruction::Branch(branch) => {
                    match branch.selector {
                        Selector::If(condition) => {
                            require(branch.arms.len() <= 2, "an if has at most two arms")?;
                            self.check_condition(&condition)?;
                        }
                        Selector::Switch { address, bytes } => self.check_number(address, bytes)?,
                    }
                    for arm in &branch.arms {
                        self.check_body(arm, depth + 1, calls)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn check_call(&self, call: &Call, members: &[Member<'_>]) -> Result<(), CannotFuse> {
        let member = members.get(call.member);
        let entry = member.and_then(|it| it.generator.module.entries.get(it.entry));
        let entry = entry.ok_or(CannotFuse::Malformed("a call names a member that exists"))?;
        require(
            (1..=volume(self.block)).contains(&volume(call.block)),
            "a call's block fits in the fused block",
        )?;
        let mut args = call.args.iter().zip(&entry.params);
        require(
            call.args.len() == entry.params.len()
                && args.all(|(&at, param)| self.has_param(at, param.bytes, param.align)),
            "a call has an argument of the right size and alignment for each parameter",
        )
    }

    fn check_condition(&self, condition: &Condition) -> Result<(), CannotFuse> {
        self.check_word(condition.low)?;
        self.check_word(condition.span)?;
        self.check_number(condition.address, condition.bytes)
    }

    fn check_number(&self, address: usize, bytes: u8) -> Result<(), CannotFuse> {
        require(
            matches!(bytes, 1 | 2 | 4 | 8),
            "a number has 1, 2, 4 or 8 bytes",
        )?;
        self.check_word(address)
    }

    fn check_word(&self, at: usize) -> Result<(), CannotFuse> {
        require(
            self.has_param(at, 8, 8),
            "loops and branches take u64 parameters",
        )
    }

    fn has_param(&self, at: usize, bytes: u32, align: u32) -> bool {
        (self.params.get(at)).is_some_and(|param| param.bytes == bytes && param.align >= align)
    }
}
