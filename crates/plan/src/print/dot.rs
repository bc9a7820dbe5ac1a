//! A plan in Graphviz's dot language.

use std::fmt::{self, Display, Formatter};

use super::Printer;
use crate::diagnostic::Plain;
use crate::ir::{Action, NodeList, Op, Plan, RegionKind};
use crate::pass::Context;

/// A longer line of a label is cut.
const LINE: usize = 120;
const STEP: &str = r##"fillcolor="#dbeafe""##;
const LIBRARY: &str = r##"fillcolor="#dcfce7""##;
const HOST: &str = r##"fillcolor="#fde68a""##;
const HELPER: &str = r##"fillcolor="#f1f5f9", fontcolor="#475569""##;

impl Plan {
    pub fn dot<'a>(&'a self, cx: Context<'a>) -> impl Display + 'a {
        Dot(
            Printer {
                cx,
                plan: Some(self),
            },
            self,
        )
    }
}

struct Dot<'a>(Printer<'a>, &'a Plan);

struct Drawing<'a, 'f> {
    printer: &'a Printer<'a>,
    plan: &'a Plan,
    out: &'a mut Formatter<'f>,
    names: usize,
    /// They are written last, since an edge in a cluster draws both of its ends into that.
    edges: Vec<(usize, usize, &'static str)>,
}

/// Lines as one quoted string, in which Graphviz finds no escape and no entity.
fn quoted(lines: &[&str]) -> String {
    let line = |text: &&str| {
        let mut text = Plain(text).to_string();
        if let Some((cut, _)) = text.char_indices().nth(LINE) {
            text.replace_range(cut.., "…");
        }
        (text.replace('\\', r"\\").replace('"', "\\\"")).replace('&', "&amp;")
    };
    format!("\"{}\"", Vec::from_iter(lines.iter().map(line)).join(r"\n"))
}

impl Display for Dot<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (printer, title) = (&self.0, quoted(&[&self.0.cx.layout.name]));
        writeln!(
            out,
            "digraph plan {{\nlabel={title}; labelloc=t; fontname=Helvetica"
        )?;
        writeln!(
            out,
            r#"node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11]"#
        )?;
        let mut drawing = Drawing {
            printer,
            plan: self.1,
            out,
            names: 0,
            edges: Vec::new(),
        };
        drawing.actions(&self.1.actions, None)?;
        for (from, to, style) in drawing.edges {
            writeln!(out, "n{from} -> n{to} [style={style}]")?;
        }
        writeln!(out, "}}")
    }
}

impl Drawing<'_, '_> {
    fn node(&mut self, lines: &[&str], look: &str) -> Result<usize, fmt::Error> {
        self.names += 1;
        writeln!(
            self.out,
            "n{} [label={}, {look}]",
            self.names,
            quoted(lines)
        )?;
        Ok(self.names)
    }

    fn cluster(&mut self, title: &str, body: impl FnOnce(&mut Self) -> fmt::Result) -> fmt::Result {
        self.names += 1;
        let (name, title) = (self.names, quoted(&[title]));
        writeln!(
            self.out,
            "subgraph cluster{name} {{\nlabel={title}; labeljust=l; style=rounded"
        )?;
        body(self)?;
        writeln!(self.out, "}}")
    }

    fn actions(&mut self, actions: &[Action], mut before: Option<usize>) -> fmt::Result {
        let (printer, plan) = (self.printer, self.plan);
        for action in actions {
            let own = self.node(&[&printer.action(plan, action)], HOST)?;
            if let Some(before) = before.replace(own) {
                self.edges.push((before, own, "solid"));
            }
            match action {
                &Action::Launch(segment) | &Action::RunAhead { segment, .. } => {
                    let parts = &plan.segments[segment].parts;
                    for (index, nodes) in parts.iter().enumerate() {
                        let title = match parts.len() {
                            1 => format!("segment {segment}"),
                            _ => format!("segment {segment}, part {index}"),
                        };
                        self.cluster(&title, |this| this.list(nodes, own))?;
                    }
                }
                Action::Choose { arms, .. } => {
                    for (index, arm) in arms.iter().enumerate().filter(|(_, arm)| !arm.is_empty()) {
                        self.cluster(&format!("on {index}"), |this| this.actions(arm, Some(own)))?;
                    }
                }
                Action::Repeat { body, .. } => {
                    self.cluster("each round", |this| this.actions(body, Some(own)))?;
                }
                Action::Wait(_) | Action::Host(..) | Action::Library(..) => {}
            }
        }
        Ok(())
    }

    /// `starter` launches the list, or steers it.
    fn list(&mut self, nodes: &NodeList, starter: usize) -> fmt::Result {
        let mut names = Vec::with_capacity(nodes.len());
        for node in nodes {
            let look = match node.op {
                Op::Launch(_) | Op::TransferKernel(_) | Op::TransferNode(_) | Op::Emit(_) => STEP,
                Op::ChildGraph(_) | Op::Captured(_) => LIBRARY,
                Op::Helper(_) | Op::Join | Op::Conditional(_) => HELPER,
            };
            let (op, guard) = (self.printer.op(node.origin, &node.op), node.guard.as_ref());
            let guard = guard.map(|guard| self.printer.guard(guard));
            let lines = [Some(&*op), guard.as_deref()].into_iter().flatten();
            let own = self.node(&Vec::from_iter(lines), look)?;
            let style = if node.waits() { "bold" } else { "solid" };
            for from in node.predecessors() {
                self.edges.push((names[from.index()], own, style));
            }
            if node.after.is_empty() {
                self.edges.push((starter, own, "dotted"));
            }
            names.push(own);
            let Op::Conditional(region) = &node.op else {
                continue;
            };
            for (index, body) in region.bodies.iter().enumerate() {
                let title = match region.kind {
                    RegionKind::If => "if taken".into(),
                    RegionKind::Switch => format!("on {index}"),
                    RegionKind::While => "each round".into(),
                };
                self.cluster(&title, |this| this.list(body, own))?;
            }
        }
        Ok(())
    }
}
