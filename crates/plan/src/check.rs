//! Rules about sizes. One whose sizes are all constant is checked by `layout`; the others are kept,
//! and checked before a run whenever a parameter has changed.

use std::sync::Arc;

use crate::describe::Param;
use crate::diagnostic::{Diagnostic, counted};
use crate::ids::RootId;
use crate::launch;
use crate::occupancy::Occupancy;
use crate::program::{Layout, Span, intersect};
use crate::size::Size;
use crate::step::{Operand, Shape};
use crate::target::Kernel;
use crate::value::{Type, Value};

#[derive(Debug)]
pub enum Check {
    InBounds {
        root: RootId,
        start: Size,
        end: Size,
        len: Size,
    },
    /// The span is whole elements, and starts where one may.
    Whole {
        span: Span,
        element: u32,
        align: u32,
    },
    SameBytes {
        what: &'static str,
        sides: [(Arc<str>, Size); 2],
    },
    Disjoint {
        what: &'static str,
        spans: [Span; 2],
    },
    OneElement {
        span: Span,
        ty: Type,
    },
    NotNegative {
        what: &'static str,
        size: Size,
    },
    Fits {
        size: Size,
        ty: Type,
    },
    /// A call gives this operand to a parameter.
    Admitted {
        param: Param,
        operand: Operand,
    },
    Launch {
        kernel: Arc<dyn Kernel>,
        shape: Shape,
    },
}

impl Check {
    pub(crate) fn is_constant(&self) -> bool {
        let mut constant = true;
        let visit = &mut |_| constant = false;
        match self {
            Self::InBounds {
                start, end, len, ..
            } => [start, end, len].iter().for_each(|s| s.each_param(visit)),
            Self::Whole { span, .. } => span.each_param(visit),
            Self::SameBytes { sides, .. } => sides.iter().for_each(|(_, s)| s.each_param(visit)),
            Self::Disjoint { spans, .. } => spans.iter().for_each(|span| span.each_param(visit)),
            Self::OneElement {
                span: Span { bytes: size, .. },
                ..
            }
            | Self::NotNegative { size, .. }
            | Self::Fits { size, .. } => size.each_param(visit),
            Self::Admitted { operand, .. } => operand.each_param(visit),
            Self::Launch { shape, .. } => shape.sizes().for_each(|s| s.each_param(visit)),
        }
        constant
    }

    pub(crate) fn diagnostics(
        &self,
        layout: &Layout,
        values: &[Value],
        occupancy: &mut Occupancy,
    ) -> Vec<Diagnostic> {
        let name = |root| &layout.root(root).name;
        let diagnostic = match self {
            Self::Launch { kernel, shape } => {
                return launch::shape_diagnostics(
                    kernel,
                    &shape.map(|s| s.eval(values)),
                    &layout.target,
                    occupancy,
                );
            }
            Self::InBounds {
                root,
                start,
                end,
                len,
            } => {
                let [start, end, len] = [start, end, len].map(|size| size.eval(values));
                (start < 0 || end < start || len < end).then(|| {
                    let (name, elements) = (name(*root), counted(len, "element"));
                    Diagnostic::new(
                        format!("the range {start}..{end} is out of bounds: this view of `{name}` has {elements}"),
                        format!("take a range within 0..{len}"),
                    )
                })
            }
            Self::Whole {
                span,
                element,
                align,
            } => {
                let (offset, bytes) = (span.offset.eval(values), span.bytes.eval(values));
                (offset % i64::from(*align) != 0 || bytes % i64::from(*element) != 0).then(|| {
                    let name = name(span.root);
                    Diagnostic::new(
                        format!("{bytes} bytes at offset {offset} of `{name}` are not whole, aligned elements"),
                        format!("make the offset a multiple of {align}, and the length of {element}"),
                    )
                })
            }
            Self::SameBytes {
                what,
                sides: [(a, a_bytes), (b, b_bytes)],
            } => {
                let (a_bytes, b_bytes) = (a_bytes.eval(values), b_bytes.eval(values));
                (a_bytes != b_bytes).then(|| {
                    Diagnostic::new(
                        format!("{what} needs equal lengths, but has {a_bytes} bytes of `{a}` and {b_bytes} of `{b}`"),
                        "slice the longer one",
                    )
                })
            }
            Self::Disjoint { what, spans } => {
                let [a, b] = spans.each_ref().map(|span| span.range(values));
                intersect(&a, &b).then(|| {
                    Diagnostic::new(
                        format!(
                            "{what} overlap: bytes {a:?} and {b:?} of `{}`",
                            name(spans[0].root)
                        ),
                        "use ranges that share no byte, or go through a temporary",
                    )
                })
            }
            Self::OneElement { span, ty } => {
                let bytes = span.bytes.eval(values);
                (bytes != i64::from(ty.bytes)).then(|| {
                    Diagnostic::new(
                        format!(
                            "one {ty} is needed here, but this view of `{}` has {bytes} bytes",
                            name(span.root)
                        ),
                        "pick one element with `at`",
                    )
                })
            }
            Self::NotNegative { what, size } => {
                let value = size.eval(values);
                (value < 0)
                    .then(|| Diagnostic::new(format!("{what} is {value}"), "make it 0 or more"))
            }
            Self::Fits { size, ty } => {
                let (value, (least, most)) = (size.eval(values), ty.range());
                // The greatest size stands for all that are greater.
                let most = most.min((i64::MAX - 1).into());
                (!(least..=most).contains(&value.into())).then(|| {
                    let help = format!("keep it within {least}..={most}, or use a wider type");
                    Diagnostic::new(
                        format!("the size {value} does not fit {}", ty.with_article()),
                        help,
                    )
                })
            }
            Self::Admitted { param, operand } => param.admit(operand.eval(values)).err(),
        };
        diagnostic.into_iter().collect()
    }
}
