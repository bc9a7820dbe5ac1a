//! The inline pass: walks a description, checks each entry and expands each call.
//!
//! The driver cannot nest a graph that holds conditional nodes, so calls leave no trace but the path
//! in an [`Origin`]. After this pass every span is in a root, every size has bounds, and every rule
//! has been checked or is in [`Layout::checks`].

use std::sync::Arc;

use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Provided;
use super::breaks::{Breakable, Breaks};
use super::steps::default_label;
use crate::check::Check;
use crate::describe::{Description, Entry, Item, Param};
use crate::diagnostic::{Diagnostic, Location, StepDiagnostic};
use crate::ids::{LoopId, OriginId, RootId};
use crate::limits;
use crate::occupancy::Occupancy;
use crate::program::{
    ARENA, CONTROL, EMITTED, EVERYTHING, Layout, MAILBOX, Origin, Root, RootKind, Span, Statement,
    TIMERS, control, mailbox,
};
use crate::size::{ParamId, Size};
use crate::step::{Operand, Shape};
use crate::target::{Kernel, KernelId, PassOptions, Target};
use crate::value::Type;

pub(super) type Entries<'a> = std::slice::Iter<'a, Entry>;

/// What a temporary, slot or trip index stands for where it is in scope.
pub(super) enum Local {
    Span(Span),
    /// The trip index of the loop.
    Trip(LoopId),
    /// Its declaration or binding has been reported; its uses need not be.
    Broken,
}

/// The mark at which a list of statements stopped.
#[derive(PartialEq)]
pub(super) enum Stop {
    NextArm,
    End,
    NoMoreEntries,
}

pub(super) struct Inliner<'a> {
    pub layout: Layout,
    occupancy: &'a mut Occupancy,
    mistakes: Vec<StepDiagnostic>,
    /// What has been reported, so that a graph called many times reports each mistake once.
    reported: FxHashSet<(String, String)>,
    /// The entry being read, and the region or call around it.
    pub at: OriginId,
    pub parent: Option<OriginId>,
    /// The graphs that are being called.
    pub calls: Vec<u64>,
    pub locals: FxHashMap<u64, Local>,
    pub params: FxHashMap<ParamId, Operand>,
    free_params: FxHashMap<ParamId, usize>,
    /// The roots of buffers and tokens, by identity.
    pub known: FxHashMap<u64, RootId>,
    pub buffers: usize,
    pub provided: &'a Provided,
    /// The innermost loop around the entry that has a break.
    pub breakable: Option<Breakable>,
    /// The rotations of the loops around the entry.
    pub rotations: Vec<Vec<Span>>,
    pub staging: FxHashMap<(RootId, u64, u64), u64>,
    pub largest_emit: Option<u64>,
    labels: FxHashSet<Arc<str>>,
    /// For each kernel, its last shape that broke no rule.
    launched: FxHashMap<KernelId, Shape>,
}

pub(super) fn inline(
    graph: &Description,
    target: &Target,
    options: PassOptions,
    provided: &Provided,
    occupancy: &mut Occupancy,
) -> (Layout, Vec<StepDiagnostic>) {
    let layout = Layout {
        name: graph.name.clone(),
        target: target.clone(),
        options,
        body: Vec::new(),
        roots: IndexVec::new(),
        origins: IndexVec::new(),
        params: Vec::new(),
        checks: Vec::new(),
        warnings: Vec::new(),
        branches: 0,
        loops: IndexVec::new(),
        emit_ring: None,
        calls_host: false,
        library_calls: Vec::new(),
        first_device_size: None,
        timers: IndexVec::new(),
        whole: None,
    };
    let mut inliner = Inliner {
        layout,
        mistakes: Vec::new(),
        reported: FxHashSet::default(),
        at: OriginId::new(0),
        parent: None,
        calls: vec![graph.id],
        locals: FxHashMap::default(),
        params: FxHashMap::default(),
        free_params: FxHashMap::default(),
        known: FxHashMap::default(),
        buffers: 0,
        provided,
        breakable: None,
        occupancy,
        rotations: Vec::new(),
        staging: FxHashMap::default(),
        largest_emit: None,
        labels: FxHashSet::default(),
        launched: FxHashMap::default(),
    };
    let fixed = [
        inliner.root("control".into(), RootKind::Own, control::FIXED),
        inliner.root("mailbox".into(), RootKind::Own, mailbox::FIXED),
        inliner.root("arena".into(), RootKind::Own, 0),
        inliner.root("everything".into(), RootKind::Token, 1),
        inliner.root("emitted".into(), RootKind::Token, 1),
        inliner.root("timers".into(), RootKind::Token, u32::MAX.into()),
    ];
    debug_assert_eq!(
        fixed,
        [CONTROL, MAILBOX, ARENA, EVERYTHING, EMITTED, TIMERS]
    );
    if options.profile {
        inliner.layout.whole = Some(inliner.enter(&graph.name, &graph.location));
    }
    graph
        .params
        .iter()
        .for_each(|param| inliner.free_param(param));
    for slot in &graph.slots {
        let origin = inliner.enter(&slot.name, &slot.location);
        inliner.declare(slot.id, slot.name.clone(), &slot.bytes, |bytes| {
            RootKind::Slot {
                id: slot.id,
                origin,
                bytes,
            }
        });
    }
    inliner.layout.body = inliner.block(&mut graph.entries().iter()).0;
    inliner.reserve_ring();
    (inliner.layout, inliner.mistakes)
}

impl Inliner<'_> {
    pub fn refuse(&mut self, message: impl Into<String>, help: impl Into<String>) {
        self.report(Diagnostic::new(message, help));
    }

    pub fn report(&mut self, diagnostic: Diagnostic) {
        let location = self.layout.origins[self.at].location.to_string();
        if self.reported.insert((location, diagnostic.message.clone())) {
            self.mistakes
                .push(self.layout.diagnostic_at(self.at, diagnostic));
        }
    }

    pub fn warn(&mut self, diagnostic: Diagnostic) {
        let location = self.layout.origins[self.at].location.to_string();
        if self.layout.warnings.len() < limits::WARNINGS
            && self.reported.insert((location, diagnostic.message.clone()))
        {
            let warning = self.layout.diagnostic_at(self.at, diagnostic);
            self.layout.warnings.push(warning);
        }
    }

    /// Checks a rule now if it can, or else keeps it. Returns false if it is broken.
    pub fn check(&mut self, check: Check) -> bool {
        if !check.is_constant() {
            self.layout.checks.push((self.at, check));
            return true;
        }
        let diagnostics = check.diagnostics(&self.layout, &[], self.occupancy);
        let holds = diagnostics.is_empty();
        diagnostics
            .into_iter()
            .for_each(|diagnostic| self.report(diagnostic));
        holds
    }

    /// Long graphs launch a few kernels again and again, so what has passed is not checked twice.
    pub fn check_launch(&mut self, kernel: &Arc<dyn Kernel>, shape: &Shape) {
        let key = KernelId::of(kernel);
        if self.launched.get(&key) == Some(shape) {
            return;
        }
        let check = Check::Launch {
            kernel: kernel.clone(),
            shape: shape.clone(),
        };
        let constant = check.is_constant();
        if self.check(check) && constant {
            self.launched.insert(key, shape.clone());
        }
    }

    /// Makes a new origin the current one.
    pub fn enter(&mut self, label: &str, location: &Location) -> OriginId {
        let label = self.labels.get(label).cloned().unwrap_or_else(|| {
            let label = Arc::<str>::from(label);
            self.labels.insert(label.clone());
            label
        });
        self.at = self.layout.origins.push(Origin {
            label,
            location: location.clone(),
            parent: self.parent,
        });
        self.at
    }

    pub fn root(&mut self, name: Arc<str>, kind: RootKind, bytes: u64) -> RootId {
        self.layout.roots.push(Root {
            name,
            kind,
            bytes,
            used: false,
            written: false,
            tested: false,
            align: 1,
        })
    }

    /// A temporary of ours that holds one element.
    pub fn word(&mut self, name: &str, ty: Type) -> Span {
        let root = self.root(name.into(), RootKind::Temp { offset: 0 }, ty.bytes.into());
        let declared = &mut self.layout.roots[root];
        (declared.used, declared.written, declared.align) = (true, true, ty.bytes.into());
        Span::fixed(root, 0, ty.bytes.into())
    }

    /// Takes room in the control memory or the mailbox.
    pub fn reserve(&mut self, root: RootId, bytes: u64, align: u64) -> u64 {
        let size = &mut self.layout.roots[root].bytes;
        let offset = size.checked_next_multiple_of(align).unwrap_or(u64::MAX);
        *size = offset.saturating_add(bytes);
        offset
    }

    /// Brings a temporary, or a slot of the outermost graph, into scope.
    fn declare(
        &mut self,
        id: u64,
        name: Arc<str>,
        bytes: &Size,
        kind: impl FnOnce(Size) -> RootKind,
    ) {
        let local = match self.size(bytes) {
            Some(bytes)
                if self.check(Check::NotNegative {
                    what: "its size in bytes",
                    size: bytes.clone(),
                }) =>
            {
                let most = self.layout.max_value(&bytes).max(0) as u64;
                let root = self.root(name, kind(bytes.clone()), most);
                Local::Span(Span {
                    root,
                    offset: Size::ZERO,
                    bytes,
                    hull: 0..most,
                })
            }
            _ => Local::Broken,
        };
        self.locals.insert(id, local);
    }

    /// Makes a parameter one of the executable's.
    pub fn free_param(&mut self, param: &Param) {
        let index = *self
            .free_params
            .entry(param.id)
            .or_insert(self.layout.params.len());
        if index == self.layout.params.len() {
            let origin = self.enter(&param.name, &param.location);
            self.layout.params.push((param.clone(), origin));
            match (param.range, param.initial) {
                (Some((least, most)), _) if least.ty != most.ty || !least.within((least, most)) => {
                    self.refuse(
                        format!(
                            "parameter `{}` has the empty range {least}..={most}",
                            param.name
                        ),
                        "give the least value first, and both in the parameter's type",
                    )
                }
                (_, Some(value)) => param
                    .admit(value)
                    .unwrap_or_else(|diagnostic| self.report(diagnostic)),
                _ => {}
            }
        }
        self.params
            .insert(param.id, Operand::Param(ParamId(index as u64), param.ty));
    }

    /// Reads statements up to the next mark of the region that they are in.
    pub fn block(&mut self, entries: &mut Entries<'_>) -> (Vec<Statement>, Stop) {
        let (mut out, mut temps) = (Vec::new(), Vec::new());
        let mut breaks = Breaks::new(self.breakable.as_ref());
        let stop = loop {
            let Some(entry) = entries.next() else {
                break Stop::NoMoreEntries;
            };
            let label = |default| entry.label.as_deref().unwrap_or(default);
            if entry.stray_access {
                self.enter(label("region"), &entry.location);
                self.refuse(
                    "a region or a call cannot declare access or take a token",
                    "declare it on the steps inside",
                );
            }
            match &entry.item {
                Item::NextArm => break Stop::NextArm,
                Item::End => break Stop::End,
                Item::Step(step) => {
                    self.enter(label(default_label(step)), &entry.location);
                    match &entry.grid {
                        Some(grid) => self.resized_step(step, grid, &mut out),
                        None => self.step(step, None, &mut out),
                    }
                }
                Item::Break => {
                    self.enter(label("break"), &entry.location);
                    self.leave_loop(&mut out);
                }
                Item::Temp { id, bytes } => {
                    let origin = self.enter(label("temporary"), &entry.location);
                    let name = self.layout.origins[origin].label.clone();
                    self.declare(*id, name, bytes, |_| RootKind::Temp { offset: 0 });
                    temps.push(*id);
                }
                Item::Begin(region) => self.region(region, entry, entries, &mut out),
                Item::Call { graph, bindings } => {
                    self.enter(label(&graph.name), &entry.location);
                    self.call(graph, bindings, &mut out);
                }
                Item::Mistake(diagnostic) => {
                    self.enter(label("step"), &entry.location);
                    self.report(diagnostic.clone());
                }
            }
            breaks.note(self.breakable.as_ref(), &out);
        };
        for id in temps {
            self.locals.remove(&id);
        }
        (self.skip_after(breaks, out), stop)
    }
}
