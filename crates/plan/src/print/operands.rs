//! Steps, their operands and guards in words.

use super::Printer;
use crate::ids::OriginId;
use crate::ir::Guard;
use crate::program::{CONTROL, EMITTED, EVERYTHING, MAILBOX, Span};
use crate::size::{Operator, Size};
use crate::step::{
    Access, Arg, Launch, LaunchSource, Mode, Operand, Operands, Test, Transfer, TransferInput,
};

impl Printer<'_> {
    pub(super) fn launch(&self, origin: OriginId, launch: &Launch<Span>) -> String {
        let (grid, block) = (
            self.sides(&launch.shape.grid),
            self.sides(&launch.shape.block),
        );
        let operands = || self.operands(&launch.operands(), None);
        match &launch.source {
            LaunchSource::Fused(group) => {
                format!("fused<<<{grid}, {block}>>>: {}", self.fused_group(group))
            }
            // The step's operands are shown with its first node only.
            LaunchSource::Captured(_, node) if node.index() > 0 => {
                format!("{}<<<{grid}, {block}>>>", self.lifted_name(origin, launch))
            }
            LaunchSource::Captured(..) => {
                let name = super::nodes::shortened(&launch.kernel.facts().name);
                format!(
                    "{}{} / {name}<<<{grid}, {block}>>>",
                    self.label(origin),
                    operands()
                )
            }
            _ => format!("{}<<<{grid}, {block}>>>{}", self.label(origin), operands()),
        }
    }

    /// The label of a library step, and the name of this kernel in it.
    pub(super) fn lifted_name(&self, origin: OriginId, launch: &Launch<Span>) -> String {
        let name = super::nodes::shortened(&launch.kernel.facts().name);
        format!("{} / {name}", self.label(origin))
    }

    pub(super) fn transfer(&self, origin: OriginId, transfer: &Transfer<Span>) -> String {
        let (purpose, value) = match &transfer.from {
            TransferInput::Copy(_) if transfer.to.at.root == MAILBOX => {
                (": copy to the host", None)
            }
            TransferInput::Copy(from) if from.at.root == MAILBOX => (": copy back", None),
            TransferInput::Copy(_) => ("", None),
            TransferInput::Fill(value) => ("", Some(value)),
        };
        format!(
            "{}{purpose}{}",
            self.label(origin),
            self.operands(&transfer.operands(), value)
        )
    }

    /// A step as its label and its operands.
    pub(super) fn call(&self, origin: OriginId, operands: &Operands<'_, Span>) -> String {
        format!("{}{}", self.label(origin), self.operands(operands, None))
    }

    /// In parentheses: the accesses, then the scalar arguments, then the `value` of a fill.
    fn operands(&self, operands: &Operands<'_, Span>, value: Option<&Operand>) -> String {
        let scalars = operands.args.iter().filter_map(|arg| match arg {
            Arg::Scalar(operand) => Some(operand),
            _ => None,
        });
        let accesses = operands
            .accesses()
            .filter(|access| access.at.root != EMITTED);
        let mut words = Vec::from_iter(accesses.map(|access| self.access(access)));
        words.extend(scalars.chain(value).map(|operand| self.operand(operand)));
        format!("({})", words.join(", "))
    }

    pub(super) fn access(&self, Access { at, mode }: &Access<Span>) -> String {
        let verb = match mode {
            _ if at.root == EVERYTHING => "touch",
            Mode::Read | Mode::Carry => "read",
            Mode::Write => "write",
            Mode::Update => "update",
        };
        format!("{verb} {}", self.span(at))
    }

    fn sides(&self, sides: &[Size; 3]) -> String {
        let used = sides
            .iter()
            .rposition(|side| *side != Size::ONE)
            .unwrap_or(0);
        sides[..=used]
            .iter()
            .map(|side| self.size(side))
            .collect::<Vec<_>>()
            .join("×")
    }

    pub(super) fn guard(&self, guard: &Guard) -> String {
        let tests: Vec<_> = guard
            .parent
            .iter()
            .map(|parent| self.span(parent))
            .chain(guard.test.iter().map(|test| self.test(test)))
            .collect();
        let store = guard
            .store
            .as_ref()
            .map_or(String::new(), |flag| format!(", sets {}", self.span(flag)));
        format!(
            "if {}{store}",
            if tests.is_empty() {
                "true".into()
            } else {
                tests.join(" and ")
            }
        )
    }

    pub(super) fn test(&self, test: &Test<Span>) -> String {
        let not = if test.negated { "not " } else { "" };
        format!(
            "{not}{} {} {}",
            self.span(&test.at),
            test.comparison.symbol(),
            self.operand(&test.operand)
        )
    }

    fn operand(&self, operand: &Operand) -> String {
        match operand {
            Operand::Value(value) => value.to_string(),
            &Operand::Param(param, _) => self.size(&Size::Param(param)),
            Operand::Size(size, _) => self.size(size),
        }
    }

    pub(super) fn size(&self, size: &Size) -> String {
        match size {
            Size::Const(value) => value.to_string(),
            &Size::Param(param) => self.cx.layout.params[param.index()].0.name.to_string(),
            Size::Invalid => "?".into(),
            Size::Apply(a) => {
                let (left, right) = (self.size(&a.left), self.size(&a.right));
                match a.operator {
                    Operator::Add => format!("({left} + {right})"),
                    Operator::Sub => format!("({left} - {right})"),
                    Operator::Mul => format!("{left}*{right}"),
                    Operator::DivCeil => format!("ceil({left} / {right})"),
                    Operator::Min => format!("min({left}, {right})"),
                }
            }
        }
    }

    /// A part of a root is given by its offset and length in bytes.
    pub(super) fn span(&self, span: &Span) -> String {
        let root = self.cx.layout.root(span.root);
        match span.root {
            CONTROL => format!("#{}", span.hull.start),
            MAILBOX => format!("host#{}", span.hull.start),
            _ if span.offset == Size::ZERO && span.hull.end == root.bytes => root.name.to_string(),
            _ => format!(
                "{}[{}; {}]",
                root.name,
                self.size(&span.offset),
                self.size(&span.bytes)
            ),
        }
    }
}
