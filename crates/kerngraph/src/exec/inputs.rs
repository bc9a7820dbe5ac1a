//! An executable's memory, and the parameters and slots that its owner can change.
//!
//! A change is checked on its own at once, and together with all the others before the next run,
//! so that two slots can swap their buffers and two sizes can change in either order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use kerngraph_plan::Layout;
use kerngraph_plan::describe::{Base, View};
use kerngraph_plan::diagnostic::{Diagnostic, StepDiagnostic};
use kerngraph_plan::ids::{OriginId, RootId};
use kerngraph_plan::limits::ALIGN;
use kerngraph_plan::program::{ARENA, CONTROL, MAILBOX, RootKind, intersect};
use kerngraph_plan::size::ParamId;
use kerngraph_plan::target::Space;
use kerngraph_plan::value::Value;

use super::mailbox::Mailbox;
use crate::args::resolve::{Changes, Input, Resolver};
use crate::device::Device;
use crate::device::memory::Allocation;
use crate::device::residency::with_occupancy;
use crate::error::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(crate) struct Inputs {
    layout: Arc<Layout>,
    values: Vec<Value>,
    unset: BTreeSet<usize>,
    /// The parameters and the slots, by identity.
    by_id: HashMap<u64, Input>,
    slots: BTreeMap<RootId, (OriginId, Option<SlotBinding>)>,
    /// The buffers that the graph names itself, in the order of their addresses. None overlap.
    buffers: Vec<(RootId, Arc<Allocation>)>,
    addresses: Vec<u64>,
    /// The control memory, then the arena.
    own: Arc<Allocation>,
    pub(super) mailbox: Mailbox,
    /// Every allocation that a run uses, once, and whether it writes it.
    pub uses: Vec<(Arc<Allocation>, bool)>,
    /// What has changed since the plan in use was last brought up to date.
    pub changed: Changes,
    checked: bool,
}

#[derive(Debug)]
struct SlotBinding {
    memory: Arc<Allocation>,
    /// Their addresses.
    bytes: Range<u64>,
}

impl Inputs {
    pub fn new(layout: &Arc<Layout>, device: &Device) -> Result<Self> {
        let control = layout.root(CONTROL).bytes.next_multiple_of(ALIGN);
        let needs = |what: &str, error: Error| {
            Error::new(
                error.kind(),
                format!("graph `{}` cannot get {what}: {error}", layout.name),
            )
        };
        let own = Allocation::new(
            device,
            Space::Device,
            control + layout.root(ARENA).bytes,
            control,
        );
        let own = own.map_err(|error| {
            needs(
                "the memory for its temporaries, each at the most that its size can be",
                error,
            )
        })?;
        let mailbox = Allocation::new(device, Space::Pinned, layout.root(MAILBOX).bytes, u64::MAX);
        let mailbox =
            Mailbox(mailbox.map_err(|error| needs("the pinned memory for its host steps", error))?);

        let params = layout.params.iter().map(|(param, _)| param);
        let mut inputs = Self {
            layout: layout.clone(),
            values: params
                .clone()
                .map(|param| {
                    param.initial.unwrap_or(Value {
                        ty: param.ty,
                        bits: 0,
                    })
                })
                .collect(),
            unset: params
                .clone()
                .enumerate()
                .filter(|(_, param)| param.initial.is_none())
                .map(|(index, _)| index)
                .collect(),
            by_id: (0..)
                .zip(params)
                .map(|(index, param)| (param.id.0, Input::Param(ParamId(index))))
                .collect(),
            slots: BTreeMap::new(),
            buffers: Vec::new(),
            addresses: vec![0; layout.roots.len()],
            own,
            mailbox,
            uses: Vec::new(),
            changed: Changes::default(),
            checked: false,
        };
        let arena = inputs.own.address + control;
        for (id, root) in layout.roots.iter_enumerated() {
            inputs.addresses[id.index()] = match (&root.kind, id) {
                (_, CONTROL) => inputs.own.address,
                (_, MAILBOX) => inputs.mailbox.0.address,
                (_, ARENA) => arena,
                (RootKind::Temp { offset }, _) => arena + offset,
                (RootKind::Buffer(memory), _) => {
                    let memory = Allocation::of(memory);
                    inputs.buffers.push((id, memory.clone()));
                    memory.address
                }
                (
                    &RootKind::Slot {
                        id: identity,
                        origin,
                        ..
                    },
                    _,
                ) => {
                    inputs.by_id.insert(identity, Input::Slot(id));
                    inputs.slots.insert(id, (origin, None));
                    0
                }
                (RootKind::Own | RootKind::Token, _) => 0,
            };
        }
        inputs.buffers.retain(|(_, it)| !it.extent.is_empty());
        inputs.buffers.sort_by_key(|(_, it)| it.extent.start);
        Ok(inputs)
    }

    pub fn resolver(&self) -> Resolver<'_> {
        Resolver::new(&self.layout, &self.values, &self.addresses)
    }

    /// Calls `call` with a resolver that has another mailbox in place of the executable's.
    pub fn with_mailbox<T>(
        &self,
        mailbox: &Allocation,
        call: impl FnOnce(&Resolver<'_>) -> T,
    ) -> T {
        let mut addresses = self.addresses.clone();
        addresses[MAILBOX.index()] = mailbox.address;
        call(&Resolver::new(&self.layout, &self.values, &addresses))
    }

    /// Whether every parameter and every slot has been given something.
    pub fn are_complete(&self) -> bool {
        self.unset.is_empty() && self.slots.values().all(|(_, bound)| bound.is_some())
    }

    fn change(&mut self, input: Input) {
        self.checked = false;
        self.changed.add(input);
    }

    fn refusal(&self, origin: OriginId, diagnostic: Diagnostic) -> Error {
        Error::of_step(ErrorKind::InvalidInput, &self.layout, origin, diagnostic)
    }

    pub fn set(&mut self, id: ParamId, value: Value) -> Result<()> {
        let Some(&input @ Input::Param(index)) = self.by_id.get(&id.0) else {
            let name = &self.layout.name;
            return Err(Error::invalid(format!(
                "that is not a parameter of `{name}`: it is another graph's, was declared after compiling, or every call binds it"
            )));
        };
        let (index, (param, origin)) = (index.index(), &self.layout.params[index.index()]);
        param
            .admit(value)
            .map_err(|diagnostic| self.refusal(*origin, diagnostic))?;
        if self.unset.remove(&index) | (std::mem::replace(&mut self.values[index], value) != value)
        {
            self.change(input);
        }
        Ok(())
    }

    pub fn bind(&mut self, slot: &View, to: &View) -> Result<()> {
        let found = if let Base::Local(id) = slot.base {
            self.by_id.get(&id)
        } else {
            None
        };
        let Some(&input @ Input::Slot(id)) = found else {
            let name = &self.layout.name;
            return Err(Error::invalid(format!(
                "that is not a slot of `{name}`: a called graph's slots are bound in the call"
            )));
        };
        let (root, origin) = (self.layout.root(id), self.slots[&id].0);
        let refuse = |why: String, help: &str| {
            Err(self.refusal(
                origin,
                Diagnostic::new(
                    format!("slot `{}` cannot be bound to {why}", root.name),
                    help,
                ),
            ))
        };
        let (Base::Buffer(memory), Some(offset), Some(bytes)) =
            (&to.base, to.offset.constant(), to.bytes.constant())
        else {
            return refuse(
                "a temporary, a slot or a range that depends on a parameter".into(),
                "bind a buffer, or a fixed range of one",
            );
        };
        let memory = Allocation::of(memory);
        let (name, bytes) = (
            memory.describe(),
            offset as u64..offset.saturating_add(bytes) as u64,
        );
        let fixed =
            matches!(&root.kind, RootKind::Slot { bytes, .. } if bytes.constant().is_some());
        if to.slicings.is_some() {
            return refuse(
                format!("a range that is out of bounds for {name}"),
                "take a range within the buffer",
            );
        } else if memory.facts.device != self.layout.target.device {
            return refuse(
                format!("{name}, which is another device's"),
                "make the buffer on the device that the graph is compiled for",
            );
        } else if fixed && bytes.end - bytes.start != root.bytes {
            return refuse(
                format!("{} bytes: it has {}", bytes.end - bytes.start, root.bytes),
                "bind a range of the slot's length",
            );
        } else if !(memory.address + bytes.start).is_multiple_of(root.align) {
            return refuse(
                format!("a range at offset {offset}"),
                &format!(
                    "its steps need an address that is a multiple of {}",
                    root.align
                ),
            );
        } else if root.written && memory.facts.space == Space::Variable {
            return refuse(
                format!("the variable {name}, since the graph writes the slot"),
                "use the variable in the graph itself",
            );
        }
        let bytes = memory.address + bytes.start..memory.address + bytes.end;
        self.addresses[id.index()] = bytes.start;
        self.slots
            .insert(id, (origin, Some(SlotBinding { memory, bytes })));
        self.uses.clear();
        self.change(input);
        Ok(())
    }

    /// Checks that the inputs, as they are together, can be run.
    pub fn check(&mut self) -> Result<()> {
        if self.checked {
            return Ok(());
        }
        let mut diagnostics = self.missing();
        if diagnostics.is_empty() {
            diagnostics =
                with_occupancy(|occupancy| self.layout.broken_checks(&self.values, occupancy));
            diagnostics.extend(self.slot_problems());
        }
        if !diagnostics.is_empty() {
            return Err(Error::of_diagnostics(ErrorKind::InvalidInput, diagnostics));
        }
        if self.uses.is_empty() {
            self.uses = self.collect_uses();
        }
        self.checked = true;
        Ok(())
    }

    fn missing(&self) -> Vec<StepDiagnostic> {
        let params = self
            .unset
            .iter()
            .map(|&index| (self.layout.params[index].1, "parameter", "value", "set"));
        let slots = self
            .slots
            .values()
            .filter(|(_, bound)| bound.is_none())
            .map(|(origin, _)| (*origin, "slot", "buffer", "bind"));
        let diagnostic = |(origin, what, content, call)| {
            let message = format!("{what} `{}` has no {content}", self.layout.label(origin));
            self.layout.diagnostic_at(
                origin,
                Diagnostic::new(message, format!("call `{call}` before the first run")),
            )
        };
        params.chain(slots).map(diagnostic).collect()
    }

    fn bound(&self) -> impl Iterator<Item = (RootId, OriginId, &SlotBinding)> {
        self.slots
            .iter()
            .filter_map(|(&root, (origin, bound))| Some((root, *origin, bound.as_ref()?)))
    }

    /// The plan takes every slot to be apart from every other and from every buffer. That matters
    /// only if one of the two is written.
    fn slot_problems(&self) -> Vec<StepDiagnostic> {
        let layout = &*self.layout;
        let mut slots: Vec<_> = self.bound().collect();
        slots.sort_by_key(|(.., bound)| bound.bytes.start);
        let mut diagnostics = Vec::new();
        for (at, &(id, origin, SlotBinding { bytes, .. })) in slots.iter().enumerate() {
            let root = layout.root(id);
            let mut refuse = |message, help| {
                diagnostics.push(layout.diagnostic_at(origin, Diagnostic::new(message, help)))
            };
            if let RootKind::Slot { bytes: needed, .. } = &root.kind
                && needed.count(&self.values) != bytes.end - bytes.start
            {
                let (has, needed) = (bytes.end - bytes.start, needed.count(&self.values));
                refuse(
                    format!(
                        "slot `{}` is bound to {has} bytes, but its parameters make it {needed}",
                        root.name
                    ),
                    "bind a range of that length",
                );
            }
            let later = slots[at + 1..]
                .iter()
                .take_while(|(.., other)| other.bytes.start < bytes.end);
            let others = later
                .filter(|(.., other)| intersect(&other.bytes, bytes))
                .map(|(other, ..)| *other);
            let first = self
                .buffers
                .partition_point(|(_, it)| it.extent.end <= bytes.start);
            let named = self.buffers[first..]
                .iter()
                .take_while(|(_, other)| intersect(&other.extent, bytes))
                .map(|(other, _)| *other);
            for other in others.chain(named).map(|other| layout.root(other)) {
                if root.used && other.used && (root.written || other.written) {
                    refuse(
                        format!(
                            "slot `{}` and `{}` would share memory that the graph writes",
                            root.name, other.name
                        ),
                        "bind buffers that do not overlap; or call the graph from another, which plans for the overlap",
                    );
                }
            }
        }
        diagnostics
    }

    fn collect_uses(&self) -> Vec<(Arc<Allocation>, bool)> {
        let named = self.buffers.iter().map(|(root, memory)| (*root, memory));
        let mut uses = HashMap::from([
            (self.own.facts.id, (self.own.clone(), true)),
            (self.mailbox.0.facts.id, (self.mailbox.0.clone(), true)),
        ]);
        for (root, memory) in
            named.chain(self.bound().map(|(root, _, bound)| (root, &bound.memory)))
        {
            uses.entry(memory.facts.id)
                .or_insert((memory.clone(), false))
                .1 |= self.layout.root(root).written;
        }
        uses.into_values().collect()
    }
}
