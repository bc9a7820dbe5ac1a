//! Inlines calls: binds the called graph's slots and parameters, and reads its entries in place.

use rustc_hash::FxHashMap;

use super::inline::{Inliner, Local};
use crate::check::Check;
use crate::describe::{Base, Binding, Description, View};
use crate::program::Statement;
use crate::size::Size;

impl Inliner<'_> {
    pub fn call(&mut self, graph: &Description, bindings: &[Binding], out: &mut Vec<Statement>) {
        let (call, name) = (self.at, &graph.name);
        if self.calls.contains(&graph.id) {
            return self.refuse(
                format!("graph `{name}` calls itself"),
                "write the recursion as a loop",
            );
        }
        // What is passed is read in the caller's scope, before the callee's names come into it.
        let (mut spans, mut operands) = (FxHashMap::default(), FxHashMap::default());
        for binding in bindings {
            let repeated = match binding {
                Binding::Slot {
                    slot:
                        View {
                            base: Base::Local(id),
                            offset: Size::Const(0),
                            bytes,
                            ..
                        },
                    to,
                } if graph
                    .slots
                    .iter()
                    .any(|slot| slot.id == *id && slot.bytes == *bytes) =>
                {
                    spans.insert(*id, self.locate(to)).is_some()
                }
                Binding::Param { param, to } if graph.params.iter().any(|own| own.id == *param) => {
                    operands.insert(*param, self.operand(to)).is_some()
                }
                _ => {
                    let message = format!(
                        "the call binds something that is not a whole slot or a parameter of `{name}`"
                    );
                    self.refuse(
                        message,
                        "bind only what the called graph's `slot` and `param` returned",
                    );
                    false
                }
            };
            if repeated {
                self.refuse(
                    format!("the call binds one slot or parameter of `{name}` twice"),
                    "remove one binding",
                );
            }
        }
        for param in &graph.params {
            match operands.remove(&param.id).flatten() {
                Some(operand) => {
                    self.check(Check::Admitted {
                        param: param.clone(),
                        operand: operand.clone(),
                    });
                    self.params.insert(param.id, operand);
                }
                None => self.free_param(param),
            }
            self.at = call;
        }
        for slot in &graph.slots {
            let bound = spans.remove(&slot.id).unwrap_or_else(|| {
                let message = format!(
                    "the call gives no buffer for slot `{}` of `{name}`",
                    slot.name
                );
                self.refuse(message, "add `slot.bind(&buffer)` to the call");
                None
            });
            let local = bound.zip(self.size(&slot.bytes)).filter(|(span, bytes)| {
                let given = (self.layout.root(span.root).name.clone(), span.bytes.clone());
                self.check(Check::SameBytes {
                    what: "a call",
                    sides: [(slot.name.clone(), bytes.clone()), given],
                })
            });
            self.locals.insert(
                slot.id,
                local.map_or(Local::Broken, |(span, _)| Local::Span(span)),
            );
        }
        self.calls.push(graph.id);
        let outer = self.parent.replace(call);
        out.append(&mut self.block(&mut graph.entries().iter()).0);
        self.parent = outer;
        self.calls.pop();
        for slot in &graph.slots {
            self.locals.remove(&slot.id);
        }
        for param in &graph.params {
            self.params.remove(&param.id);
        }
    }
}
