//! The integer and predicate instructions of a kernel, as operations with one result each.

use super::PointerRoot;
use super::effects::{StateSpace, lanes};
use super::functions::{KernelFunctions, ModuleSymbol};
use crate::code::{Inst, OperandKind, RegId};

/// An integer type. A predicate has one bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::access) struct IntType {
    pub bits: u32,
    pub signed: bool,
}

impl IntType {
    pub const fn unsigned(bits: u32) -> Self {
        let signed = false;
        Self { bits, signed }
    }

    pub const fn signed(bits: u32) -> Self {
        let signed = true;
        Self { bits, signed }
    }

    fn named(qualifier: &str) -> Option<Self> {
        match qualifier.split_at_checked(2)? {
            (".p", "red") => Some(Self::unsigned(1)),
            (kind @ (".b" | ".u" | ".s"), bits @ ("8" | "16" | "32" | "64")) => Some(Self {
                bits: bits.parse().ok()?,
                signed: kind == ".s",
            }),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(in crate::access) enum OpInput {
    /// A register, with its size in bits.
    Register(RegId, u32),
    Negated(RegId),
    Constant(i64),
    /// `%tid` for 0 to 2, and `%ctaid` for 3 to 5.
    Coordinate(usize),
    /// `%ntid` and `%nctaid`, numbered the same way.
    Dimension(usize),
    Lane,
    /// The address of a `.global` variable, plus an offset.
    Variable(Box<str>, i64),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::access) enum Relation {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::access) enum Operation {
    /// Any value of the type.
    Unknown,
    Parameter {
        param: usize,
        offset: u32,
    },
    Move,
    /// From the given type.
    Convert(IntType),
    Add,
    Subtract,
    Negate,
    /// The product's low half, plus the third input if there is one. So are the next two.
    MultiplyLow,
    MultiplyHigh,
    MultiplyWide,
    Divide,
    Remainder,
    Absolute,
    Minimum,
    Maximum,
    Not,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    CountOnes,
    LeadingZeros,
    /// `bfe`.
    Extract,
    /// `bfi`.
    Insert,
    Select,
    Compare(Relation),
}

#[derive(Clone, Debug)]
pub(in crate::access) struct ScalarOp {
    pub operation: Operation,
    pub ty: IntType,
    pub inputs: Vec<OpInput>,
    pub result: RegId,
    /// The size of the result's register.
    pub result_bits: u32,
    /// A predicate, and the value that it must have.
    pub guard: Option<(RegId, bool)>,
}

impl KernelFunctions<'_> {
    pub fn input(&self, operand: &OperandKind<'_>) -> OpInput {
        match *operand {
            OperandKind::Register(id) => match &self.kernel().registers[id] {
                register if register.is_vector || register.bits > 64 => OpInput::Unknown,
                register => OpInput::Register(id, register.bits),
            },
            OperandKind::Negated(id) => OpInput::Negated(id),
            OperandKind::Integer(value) => OpInput::Constant(value),
            OperandKind::Special(name) => special(name).unwrap_or(OpInput::Unknown),
            OperandKind::Symbol(name, offset) => match self.symbol(name) {
                ModuleSymbol::Global(PointerRoot::Variable { .. }) => {
                    OpInput::Variable(name.into(), offset)
                }
                _ => OpInput::Unknown,
            },
            _ => OpInput::Unknown,
        }
    }

    /// What an instruction of the kernel does to one of the registers that it writes.
    pub fn decode(&self, inst: &Inst<'_>, result: RegId) -> ScalarOp {
        let result_bits = self.kernel().registers[result].bits;
        let mut op = ScalarOp {
            operation: Operation::Unknown,
            ty: IntType::signed(result_bits.clamp(1, 64)),
            inputs: Vec::new(),
            result,
            result_bits,
            guard: None,
        };
        if let Some((operation, ty, inputs)) = self.understand(inst, result) {
            let bits = match operation {
                Operation::Compare(_) => 1,
                Operation::MultiplyWide => 2 * ty.bits,
                Operation::CountOnes | Operation::LeadingZeros => 32,
                Operation::Extract if inst.opcode == "mov" => result_bits,
                _ => ty.bits,
            };
            let extends = matches!(inst.opcode, "ld" | "ldu" | "cvt") && bits > 1;
            if result_bits <= 64 && (result_bits == bits || extends && result_bits > bits) {
                (op.operation, op.ty, op.inputs) = (operation, ty, inputs);
                op.guard = inst.guard.map(|it| (it.register, !it.negated));
            }
        }
        op
    }

    fn understand(
        &self,
        inst: &Inst<'_>,
        result: RegId,
    ) -> Option<(Operation, IntType, Vec<OpInput>)> {
        use Operation::*;
        // No instruction that is understood has more results or operands.
        let destination = inst
            .destination()
            .filter(|it| it.kind.elements().len() <= 8)?;
        let destinations = lanes(&destination.kind);
        let is_result = |it: &&OperandKind<'_>| **it == OperandKind::Register(result);
        let lane = destinations.iter().position(is_result)?;
        let mut types = inst.qualifiers.iter().filter_map(|it| IntType::named(it));
        let (mut ty, second_type) = (types.next()?, types.next());
        let is_vector = self.kernel().registers[result].is_vector;
        if is_vector || inst.operands.len() > 5 || !inst.is_known() {
            return None;
        }
        // Results are written one at a time, so none may be read by the operation of another.
        let defs = inst.defs();
        let is_repeated = destinations.iter().copied().filter(is_result).count() > 1;
        if is_repeated || defs.len() > 1 && inst.uses().iter().any(|it| defs.contains(it)) {
            return None;
        }
        if let "ld" | "ldu" = inst.opcode {
            let parameter = self.parameter_load(inst, lane as u32 * ty.bits / 8);
            // A load that does not run leaves a value that can be outside the type's range.
            let unknown = inst.guard.is_none().then_some(Unknown);
            return Some((parameter.or(unknown)?, ty, Vec::new()));
        }

        let mut inputs = Vec::from_iter(inst.sources().iter().map(|it| self.input(&it.kind)));
        let modifiers = inst
            .qualifiers
            .iter()
            .filter(|it| IntType::named(it).is_none());
        let modifiers = Vec::from_iter(modifiers.copied());
        if destinations.len() > 1 && !matches!(inst.opcode, "mov" | "setp") {
            return None;
        }
        let operation = match (inst.opcode, &modifiers[..], inputs.len()) {
            ("mov", [], 1) if destinations.len() > 1 => {
                let bits = i64::from(ty.bits) / destinations.len() as i64;
                inputs.extend([lane as i64 * bits, bits].map(OpInput::Constant));
                Extract
            }
            ("mov", [], 1) => match inst.operand(1)? {
                OperandKind::Vector(halves) if halves.len() == 2 => {
                    let half = OpInput::Constant(i64::from(ty.bits / 2));
                    let [low, high] = [0, 1].map(|at| self.input(&halves[at].kind));
                    inputs = vec![high, low, half.clone(), half];
                    Insert
                }
                _ => Move,
            },
            // Generic and global addresses are equal.
            ("cvta", [".to", ".global"] | [".global"], 1) => Move,
            ("cvt", [], 1) => Convert(second_type?),
            ("add", [] | [".cc"], 2) => Add,
            ("sub", [] | [".cc"], 2) => Subtract,
            ("neg", [], 1) => Negate,
            ("mul", [".lo"], 2) | ("mad", [".lo"], 3) => MultiplyLow,
            ("mul", [".hi"], 2) | ("mad", [".hi"], 3) => MultiplyHigh,
            ("mul", [".wide"], 2) | ("mad", [".wide"], 3) => MultiplyWide,
            ("div", [], 2) => Divide,
            ("rem", [], 2) => Remainder,
            ("abs", [], 1) => Absolute,
            ("min", [], 2) => Minimum,
            ("max", [], 2) => Maximum,
            ("not", [], 1) => Not,
            ("and", [], 2) => And,
            ("or", [], 2) => Or,
            ("xor", [], 2) => Xor,
            ("shl", [], 2) => ShiftLeft,
            ("shr", [], 2) => ShiftRight,
            ("popc", [], 1) => CountOnes,
            ("clz", [], 1) => LeadingZeros,
            ("bfe", [], 3) => Extract,
            ("bfi", [], 4) => Insert,
            ("selp", [], 3) => Select,
            // A third input is combined with the comparison by `and`.
            ("setp", [name], 2) | ("setp", [name, ".and"], 3) if lane < 2 => {
                ty.signed &= !matches!(*name, ".lo" | ".ls" | ".hi" | ".hs");
                Compare(relations(name)?[lane])
            }
            _ => return None,
        };
        Some((operation, ty, inputs))
    }

    fn parameter_load(&self, inst: &Inst<'_>, more: u32) -> Option<Operation> {
        let address = inst
            .operand(1)
            .filter(|_| StateSpace::of(inst) == StateSpace::Param)?;
        let (param, offset) = self.parameter_address(address)?;
        let offset = u32::from(u16::try_from(offset?).ok()?) + more;
        Some(Operation::Parameter { param, offset })
    }
}

/// The relation that a qualifier names, and its opposite.
fn relations(qualifier: &str) -> Option<[Relation; 2]> {
    use Relation::*;
    Some(match qualifier {
        ".eq" => [Equal, NotEqual],
        ".ne" => [NotEqual, Equal],
        ".lt" | ".lo" => [Less, AtLeast],
        ".le" | ".ls" => [AtMost, Greater],
        ".gt" | ".hi" => [Greater, AtMost],
        ".ge" | ".hs" => [AtLeast, Less],
        _ => return None,
    })
}

fn special(name: &str) -> Option<OpInput> {
    let (stem, component) = name.split_once('.').unwrap_or((name, ""));
    let axis = ["x", "y", "z"].iter().position(|&it| it == component);
    Some(match stem {
        "%tid" => OpInput::Coordinate(axis?),
        "%ctaid" => OpInput::Coordinate(3 + axis?),
        "%ntid" => OpInput::Dimension(axis?),
        "%nctaid" => OpInput::Dimension(3 + axis?),
        "%laneid" => OpInput::Lane,
        "WARP_SZ" => OpInput::Constant(32),
        _ => return None,
    })
}
