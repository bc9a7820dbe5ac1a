//! The result of any pass as text, which is what the file tests compare.

use std::fmt::{self, Display, Formatter};

use super::{Printer, bodies};
use crate::diagnostic::Plain;
use crate::ids::{OriginId, TimerId};
use crate::ir::{Control, Helper, Item, NodeList, Op, Region, RegionKind, Task};
use crate::pass::{Context, Ir};
use crate::program::{Choice, Loop, RootKind, Statement, TIMERS};
use crate::step::Step;

struct StageText<'a>(Context<'a>, Ir<'a>);

impl<'a> Ir<'a> {
    /// For a plan, `{:#}` shows all nodes and all that their prologues do.
    pub fn display(self, cx: Context<'a>) -> impl Display + 'a {
        StageText(cx, self)
    }
}

impl Display for StageText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (cx, mut printer) = (
            self.0,
            Printer {
                cx: self.0,
                plan: None,
            },
        );
        match self.1 {
            Ir::Layout => {
                for root in cx.layout.roots.iter().filter(|root| root.used) {
                    if let RootKind::Temp { offset } = root.kind {
                        line(
                            f,
                            0,
                            &format!("temporary {}: {} bytes at {offset}", root.name, root.bytes),
                        )?;
                    }
                }
                printer.statements(f, &cx.layout.body, 0)
            }
            Ir::Decisions(decisions) => printer.decisions(f, decisions, false),
            Ir::Tree(items) => printer.items(f, items, 0),
            Ir::Tasks(nodes) => printer.tasks(f, nodes, 0),
            Ir::Plan(plan) => {
                printer.plan = Some(plan);
                printer.actions(f, plan, &plan.actions, 0)
            }
        }
    }
}

fn line(f: &mut Formatter<'_>, indent: usize, text: &str) -> fmt::Result {
    writeln!(f, "{:indent$}{}", "", Plain(text))
}

impl Printer<'_> {
    fn statements(
        &self,
        f: &mut Formatter<'_>,
        statements: &[Statement],
        indent: usize,
    ) -> fmt::Result {
        let timed = |timer: TimerId| self.label(self.cx.layout.timers[timer].origin);
        for statement in statements {
            match *statement {
                Statement::Step(origin, ref step) => {
                    let text = match step {
                        Step::Launch(launch) => self.launch(origin, launch),
                        Step::Transfer(transfer) => self.transfer(origin, transfer),
                        Step::Host(step) => self.host_step(origin, step),
                        Step::Emit(_) | Step::Library(_) => self.call(origin, &step.operands()),
                    };
                    line(f, indent, &text)?;
                }
                Statement::Branch(ref branch) => {
                    let choice = match &branch.choice {
                        Choice::If(test) => format!("if {}", self.test(test)),
                        Choice::Switch(at, _) => format!("switch by {}", self.span(at)),
                    };
                    line(
                        f,
                        indent,
                        &format!("{}: {choice}", self.label(branch.origin)),
                    )?;
                    for (index, arm) in branch.arms.iter().enumerate() {
                        line(f, indent + 2, &format!("arm {index}"))?;
                        self.statements(f, arm, indent + 4)?;
                    }
                }
                Statement::Loop(ref l) => {
                    line(f, indent, &self.loop_header(l))?;
                    self.statements(f, &l.body, indent + 4)?;
                    self.statements(f, &l.decide, indent + 4)?;
                }
                Statement::StartTimer(timer) => {
                    line(f, indent, &format!("start timing {}", timed(timer)))?
                }
                Statement::EndTimer(timer) => {
                    line(f, indent, &format!("stop timing {}", timed(timer)))?
                }
            }
        }
        Ok(())
    }

    fn loop_header(&self, l: &Loop) -> String {
        let keyword = if l.test_last { "do while" } else { "while" };
        let mut clauses = Vec::from_iter(
            l.test
                .iter()
                .map(|test| format!("{keyword} {}", self.test(test))),
        );
        clauses.extend(
            l.limit
                .iter()
                .map(|limit| format!("at most {} trips", self.size(limit))),
        );
        for members in &l.rotations {
            let members = Vec::from_iter(members.iter().map(|member| self.span(member)));
            clauses.push(format!("rotating {}", members.join(" and ")));
        }
        clauses.extend(l.trips_timer.map(|_| "recording its trips".into()));
        format!("{}: {}", self.label(l.origin), clauses.join(", "))
    }

    fn items(&self, f: &mut Formatter<'_>, items: &[Item], indent: usize) -> fmt::Result {
        for item in items {
            match item {
                Item::Task(origin, task) => line(f, indent, &self.task(*origin, task))?,
                Item::Guarded(origin, scope) => {
                    line(
                        f,
                        indent,
                        &format!(
                            "guard {} ({})",
                            self.label(*origin),
                            self.guard(&scope.guard)
                        ),
                    )?;
                    self.items(f, &scope.body, indent + 4)?;
                }
                Item::Region(origin, region) => {
                    line(f, indent, &self.region(*origin, region))?;
                    bodies(f, &region.bodies, indent, |f, body| {
                        self.items(f, body, indent + 4)
                    })?;
                }
            }
        }
        Ok(())
    }

    fn tasks(&self, f: &mut Formatter<'_>, nodes: &NodeList<Task>, indent: usize) -> fmt::Result {
        for node in nodes {
            let mut text = self.task(node.origin, &node.op) + &self.node_details(node, true);
            if let Task::Device(Op::Helper(helper)) = &node.op
                && let Helper::Mark(mark) = &**helper
                && !(mark.end || mark.footprint.is_empty())
            {
                let memory = mark
                    .footprint
                    .iter()
                    .filter(|access| access.at.root != TIMERS);
                let touched = Vec::from_iter(memory.map(|access| self.access(access)));
                text += &format!("; ordered as ({})", touched.join(", "));
            }
            line(f, indent, &text)?;
            if let Task::Region(region) = &node.op {
                bodies(f, &region.bodies, indent, |f, body| {
                    self.tasks(f, body, indent + 4)
                })?;
            }
        }
        Ok(())
    }

    fn task(&self, origin: OriginId, task: &Task) -> String {
        match task {
            Task::Device(op) => self.op(origin, op),
            Task::Host(step) => self.host_step(origin, step),
            Task::Standalone(capture) => self.standalone(origin, capture),
            Task::Region(region) => self.region(origin, region),
        }
    }

    fn region<B>(&self, origin: OriginId, region: &Region<B>) -> String {
        match (&region.control, region.kind) {
            (Control::Device(setter), kind) => self.conditional(origin, kind, setter),
            (Control::Host { .. }, RegionKind::While) => {
                format!("on the host: repeat {}", self.label(origin))
            }
            (Control::Host { .. }, _) => {
                format!("on the host: choose an arm of {}", self.label(origin))
            }
        }
    }
}
