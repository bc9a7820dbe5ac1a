//! The kernels of ours that work out compound conditions and sizes from device memory.
//!
//! The inline pass adds them as ordinary launches on temporaries, so the later passes guard, overlap
//! and fuse them as they do a user's. Their code is in the runtime's `conditions.cu`.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::describe::{Entry, Item};
use crate::step::Step;
use crate::target::{Kernel, KernelId};
use crate::value::{Class, Comparison, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Junction {
    And,
    Or,
}

/// What the runtime must provide before a description can be laid out.
#[derive(Clone, Debug, Default)]
pub struct SteeringNeeds {
    /// Whether it needs [`SteeringKernels`] at all.
    pub any: bool,
    /// The kernels that are launched with a grid from device memory.
    pub resized: FxHashMap<KernelId, Arc<dyn Kernel>>,
}

impl SteeringNeeds {
    pub(crate) fn add(&mut self, entry: &Entry) {
        match &entry.item {
            Item::Step(Step::Launch(launch)) if entry.grid.is_some() => {
                self.any = true;
                (self.resized).insert(KernelId::of(&launch.kernel), launch.kernel.clone());
            }
            Item::Begin(region) => self.any |= region.operations() > 0,
            Item::Break => self.any = true,
            Item::Call { graph, .. } => {
                self.any |= graph.needs.any;
                self.resized.extend(graph.needs.resized.clone());
            }
            _ => {}
        }
    }
}

#[derive(Debug)]
pub struct SteeringKernels {
    /// `(result, first…, second…, is_or)` writes a `u32` that tells whether both terms hold, or either.
    /// A term is four arguments: two elements, the bits of a constant, and a [`TermCode`].
    pub compare: Arc<dyn Kernel>,
    /// `(size, element, code, most, divisor, step, report, cancel)` writes the `u64` size. For an element
    /// that is out of range it writes 0, cancels the run, and fills in an empty
    /// [report](crate::program::mailbox::BAD_SIZE).
    pub read_size: Arc<dyn Kernel>,
    /// Takes one from a `u64`.
    pub count_down: Arc<dyn Kernel>,
    /// For each kernel that needs one: a copy that takes the address of its grid's first side as one
    /// more argument. The error is a clause that says why there is none.
    pub resized: FxHashMap<KernelId, Result<Arc<dyn Kernel>, String>>,
}

/// How a kernel reads and compares an element.
///
/// The bits of `infinity` are the first 16 of the type's infinity, or 0 for an integer:
///
/// | bits | 0 to 3 | 4 | 5 | 8 to 11 | 16 to 31 |
/// |---|---|---|---|---|---|
/// | hold | bytes | signed | against an element | passes if less, equal, greater, unordered | `infinity` |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TermCode(pub u32);

impl TermCode {
    const SIGNED: u32 = 1 << 4;
    const AGAINST_ELEMENT: u32 = 1 << 5;
    const OUTCOMES: u32 = 15 << 8;

    /// A code that tells only the type.
    pub fn of_type(ty: Type) -> Self {
        let infinity = match ty.is_float() {
            true => ty.float(f64::INFINITY).bits >> (8 * ty.bytes - 16),
            false => 0,
        };
        let signed = u32::from(ty.class == Class::Signed) * Self::SIGNED;
        Self(u32::from(ty.bytes) | signed | (infinity as u32) << 16)
    }

    pub fn new(ty: Type, comparison: Comparison, negated: bool, against_element: bool) -> Self {
        let outcomes = match comparison {
            Comparison::Lt => 0b0001,
            Comparison::Eq => 0b0010,
            Comparison::Le => 0b0011,
            Comparison::Gt => 0b0100,
            Comparison::Ge => 0b0110,
            Comparison::Ne => 0b1101,
        };
        let outcomes = (outcomes << 8) ^ (u32::from(negated) * Self::OUTCOMES);
        Self(Self::of_type(ty).0 | outcomes | (u32::from(against_element) * Self::AGAINST_ELEMENT))
    }

    pub fn ty(self) -> Type {
        let bytes = (self.0 & 15) as u8;
        let is_this = |ty: &Type| Self::of_type(*ty).0 == self.0 & (0xffff_000f | Self::SIGNED);
        let classes: &[_] = match bytes {
            1 => &[Class::Signed],
            2 => &[Class::Signed, Class::Float, Class::Bfloat],
            _ => &[Class::Signed, Class::Float],
        };
        let found = classes
            .iter()
            .map(|&class| Type { class, bytes })
            .find(is_this);
        let class = found.map_or(Class::Unsigned, |ty| ty.class);
        Type { class, bytes }
    }

    /// What the kernel finds, given the bits of a term's two elements and of its constant.
    pub fn holds(self, [left, right, constant]: [u64; 3]) -> bool {
        let is_element = self.0 & Self::AGAINST_ELEMENT != 0;
        let [left, right] = [left, if is_element { right } else { constant }].map(|bits| Value {
            ty: self.ty(),
            bits,
        });
        let ordered = [Comparison::Lt, Comparison::Eq, Comparison::Gt];
        let outcome = ordered.iter().position(|it| it.window(right).holds(left));
        self.0 >> (8 + outcome.unwrap_or(ordered.len())) & 1 == 1
    }
}
