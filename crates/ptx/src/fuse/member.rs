//! Decides whether a kernel can be pasted, and lays out its shared and local memory.

use std::collections::{BTreeMap, HashMap};

use super::agreement::Agreement;
use super::refusal::{CannotFuse, quote};
use super::rounding;
use super::rules::{self, Together};
use super::uniformity::{Assumptions, agreements};
use crate::code::{FunctionCode, Inst, OperandKind};
use crate::constants::ConstantNames;
use crate::declaration::Type;
use crate::flow::RegisterFlow;
use crate::generator::Generator;
use crate::lex::Lexer;
use crate::module::{Declaration, Kind, Module, Space, Storage};
use crate::support::{INDEPENDENT_THREADS_SM, Inseparable, Refusal};

/// The one function of the driver's that a member may call.
pub(super) const ASSERT: &str = "__assertfail";

/// What pasting needs to know of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fusable {
    /// The number of instructions in its body, which each call of it adds to the fused kernel.
    pub instructions: usize,
    /// The size of its static shared memory. A fused kernel has the most that any member has.
    pub static_shared_bytes: u32,
    /// Whether it would be slower without its read-only loads, which run ahead of its stores.
    pub batches_loads: bool,
    /// Why it can be fused only if its grid is one block.
    pub one_block_only: Option<CannotFuse>,
    /// Whether it cannot run on a part of a larger block: it has barriers or warp collectives, or
    /// reads its place in the block in a device function.
    pub needs_whole_block: bool,
    /// Whether the width of its block must be a multiple of 32. It then has a warp collective under
    /// a condition such as `threadIdx.x < 32`.
    pub needs_whole_warps: bool,
}

impl Fusable {
    /// Whether it can run with its `own` block in a kernel that has the `fused` block.
    pub fn fits(&self, own: [u32; 3], fused: [u32; 3]) -> Result<(), CannotFuse> {
        if self.needs_whole_block && own != fused {
            Err(CannotFuse::NeedsWholeBlock)
        } else if self.needs_whole_warps && !own[0].is_multiple_of(32) {
            Err(CannotFuse::NeedsWholeWarps)
        } else {
            Ok(())
        }
    }
}

impl Generator {
    /// Whether a kernel can be a member of a [fused kernel](crate::fuse). It takes time in
    /// proportion to the kernel and its module's declarations, and the result is not kept.
    pub fn fusable(&self, entry: usize) -> Result<Fusable, CannotFuse> {
        Ok(Examined::new(self, entry)?.fusable)
    }
}

/// A variable in shared or local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum PrivateVariable {
    /// With this declaration, outside functions.
    Outer(usize),
    /// In the function with this declaration, and with this index among its symbols.
    Inner(usize, usize),
}

/// Variables that follow each other in one array.
#[derive(Debug, Default)]
pub(super) struct Overlay {
    pub offsets: HashMap<PrivateVariable, u32>,
    pub bytes: u32,
    /// It is 0 if there are none.
    pub align: u32,
}

impl Overlay {
    fn place(
        &mut self,
        variable: PrivateVariable,
        bytes: Option<u64>,
        align: Option<u32>,
    ) -> Option<()> {
        let bytes = u32::try_from(bytes?).ok()?;
        // An element's size divides the variable's.
        let align = align.unwrap_or(1 << bytes.trailing_zeros().min(4));
        let offset = self.bytes.checked_next_multiple_of(align)?;
        self.bytes = offset.checked_add(bytes)?;
        self.align = self.align.max(align);
        self.offsets.insert(variable, offset);
        align.is_power_of_two().then_some(())
    }
}

/// A kernel that can be pasted, with all that it reaches.
pub(super) struct Examined<'g> {
    pub generator: &'g Generator,
    pub fusable: Fusable,
    /// The kernel's declaration.
    pub kernel: usize,
    /// The declarations that it reaches, in order.
    pub reached: Vec<usize>,
    /// The last of those with each name. For a function it is the definition.
    pub by_name: HashMap<&'g str, usize>,
    /// The code of the kernel and of its functions, by declaration.
    pub code: BTreeMap<usize, FunctionCode<'g>>,
    pub shared: Overlay,
    pub local: Overlay,
    /// The alignment of its dynamic shared memory, or 0 if it uses none.
    pub dynamic_align: u32,
}

impl<'g> Examined<'g> {
    pub fn new(generator: &'g Generator, entry: usize) -> Result<Self, CannotFuse> {
        check_kernel(generator, entry)?;
        let module = &generator.module;
        let kernel = module.kernels[entry].declaration;
        let reached = Vec::from_iter(generator.dependencies.reached_from([kernel]));
        if let Some(tie) = reached
            .iter()
            .rev()
            .find_map(|&at| generator.dependencies.nodes[at].tie)
        {
            return Err(CannotFuse::Inseparable(tie.explain(module)));
        }
        let mut member = Self {
            generator,
            fusable: Fusable {
                instructions: 0,
                static_shared_bytes: 0,
                batches_loads: false,
                one_block_only: None,
                needs_whole_block: false,
                needs_whole_warps: false,
            },
            kernel,
            reached: reached.clone(),
            by_name: HashMap::new(),
            code: BTreeMap::new(),
            shared: Overlay::default(),
            local: Overlay::default(),
            dynamic_align: 0,
        };
        reached
            .iter()
            .try_for_each(|&at| member.add_declaration(at))?;
        let constants =
            (generator.dependencies.has_own_constants).then(|| ConstantNames::new(module));
        let code = std::mem::take(&mut member.code);
        for (&at, code) in &code {
            member.add_code(at, code)?;
            if constants.as_ref().is_some_and(|it| !it.can_move(code)) {
                return Err(CannotFuse::Inseparable(Inseparable::ConstantAddress));
            }
        }
        member.code = code;
        member.check_convergence()?;
        member.fusable.instructions = member.code[&kernel].insts.len();
        member.fusable.static_shared_bytes = member.shared.bytes;
        Ok(member)
    }

    pub fn module(&self) -> &'g Module<'static> {
        &self.generator.module
    }

    pub fn uses_shared(&self) -> bool {
        self.shared.align > 0 || self.dynamic_align > 0
    }

    fn add_declaration(&mut self, at: usize) -> Result<(), CannotFuse> {
        let module = self.module();
        let declaration = &module.declarations[at];
        let name = module.text(&declaration.name);
        let unsupported = || CannotFuse::Unsupported(quote(module.text(&declaration.span)));
        match &declaration.kind {
            Kind::Function(None)
                if self.generator.dependencies.nodes[at].external && name != ASSERT =>
            {
                return Err(CannotFuse::DriverCall(quote(name)));
            }
            Kind::Function(None) if self.by_name.contains_key(name) => return Ok(()),
            Kind::Alias(_) => return Err(unsupported()),
            Kind::Variable(storage) if storage.space == Space::Shared => {
                let (bytes, align) =
                    size_and_align(module, declaration, storage).ok_or_else(unsupported)?;
                match storage.external {
                    true => self.dynamic_align = self.dynamic_align.max(align.max(16)),
                    false => (self
                        .shared
                        .place(PrivateVariable::Outer(at), bytes, Some(align)))
                    .ok_or_else(unsupported)?,
                }
            }
            _ => {}
        }
        self.by_name.insert(name, at);
        if let (Some(body), Some(code)) = (
            module.body(declaration),
            FunctionCode::of_declaration(module, declaration),
        ) {
            let sm = module.header.sm;
            if body.retired || sm < INDEPENDENT_THREADS_SM && body.may_need_lockstep {
                return Err(CannotFuse::OldTarget(sm));
            }
            if let Some(span) = [&body.unknown, &body.other_pragma, &code.irregular]
                .into_iter()
                .flatten()
                .next()
            {
                return Err(CannotFuse::Unsupported(quote(module.text(span))));
            }
            self.fusable.batches_loads |= match self.generator.dependencies.has_own_constants {
                true => body.constant_may_pass_store,
                false => body.load_may_pass_store,
            };
            self.code.insert(at, code);
        }
        Ok(())
    }

    fn add_code(&mut self, at: usize, code: &FunctionCode<'_>) -> Result<(), CannotFuse> {
        let (source, is_kernel) = (self.module().source(), at == self.kernel);
        for (id, symbol) in code.symbols.iter().enumerate() {
            let overlay = match symbol.space {
                ".shared" => &mut self.shared,
                ".local" if is_kernel => &mut self.local,
                _ => continue,
            };
            (overlay.place(PrivateVariable::Inner(at, id), symbol.bytes, symbol.align))
                .ok_or_else(|| CannotFuse::Unsupported(quote(&source[symbol.statement.clone()])))?;
        }
        let flow = RegisterFlow::new(code);
        let mut blocks = code.cfg.blocks.iter().enumerate();
        let may_loop =
            !is_kernel || blocks.any(|(from, block)| block.successors.iter().any(|&to| to <= from));
        for inst in &code.insts {
            rules::check(source, inst, is_kernel)?;
            if !self.knows_names(inst) {
                return Err(rules::unsupported(source, inst));
            }
            self.fusable.needs_whole_block |= rules::together(inst).is_some()
                || rules::reads_block_shape(inst) && !(is_kernel && rules::reads_32_bits(inst));
            let is_polled = may_loop && inst.defs().iter().any(|&id| !flow.readers[id].is_empty());
            if self.fusable.one_block_only.is_none() && rules::may_wait_for_blocks(inst, is_polled)
            {
                self.fusable.one_block_only = Some(CannotFuse::BlocksMayWait(quote(
                    &source[inst.mnemonic.clone()],
                )));
            }
        }
        rounding::edits(source, code, "").map(drop)
    }

    /// Whether every name that the function does not declare is a variable, or a function that is called.
    fn knows_names(&self, inst: &Inst<'_>) -> bool {
        let mut known = inst.opcode != "call" || self.callee(inst).is_some();
        for operand in &inst.operands {
            operand.kind.for_each_leaf(&mut |leaf| {
                if let &OperandKind::Symbol(name, _) = leaf {
                    let kind = self
                        .by_name
                        .get(name)
                        .map(|&at| &self.module().declarations[at].kind);
                    known &= matches!(kind, Some(Kind::Variable(_) | Kind::Function(_)));
                }
            });
        }
        known
    }

    fn callee(&self, inst: &Inst<'_>) -> Option<usize> {
        match inst.call()?.callee {
            OperandKind::Symbol(name, 0) => self.by_name.get(name).copied(),
            _ => None,
        }
    }

    /// The functions in an order in which each comes after those that it calls.
    fn callees_first(&self) -> Result<Vec<usize>, CannotFuse> {
        let (mut callers, mut calls_left) = (HashMap::<usize, Vec<usize>>::new(), BTreeMap::new());
        for (&at, code) in &self.code {
            let callees = code.insts.iter().filter_map(|inst| self.callee(inst));
            let defined = Vec::from_iter(callees.filter(|it| self.code.contains_key(it)));
            calls_left.insert(at, defined.len());
            defined
                .into_iter()
                .for_each(|callee| callers.entry(callee).or_default().push(at));
        }
        let mut order = Vec::from_iter(calls_left.iter().filter(|it| *it.1 == 0).map(|it| *it.0));
        let mut next = 0;
        while let Some(callee) = order.get(next) {
            for caller in callers.remove(callee).unwrap_or_default() {
                let left = calls_left.entry(caller).or_default();
                *left -= 1;
                order.extend((*left == 0).then_some(caller));
            }
            next += 1;
        }
        (order.len() == self.code.len())
            .then_some(order)
            .ok_or(CannotFuse::Recursive)
    }

    /// Proves that no thread skips a barrier or a collective, with as few assumptions as it can.
    fn check_convergence(&mut self) -> Result<(), CannotFuse> {
        let order = self.callees_first()?;
        let mut result = Ok(());
        for (whole_warps, one_block) in [(false, false), (true, false), (false, true), (true, true)]
        {
            result = self.converges(
                &order,
                Assumptions {
                    whole_warps,
                    one_block,
                },
            );
            if result.is_ok() {
                self.fusable.needs_whole_warps = whole_warps;
                if one_block {
                    self.fusable
                        .one_block_only
                        .get_or_insert(CannotFuse::BarrierDependsOnMemory);
                }
                break;
            }
        }
        result
    }

    fn converges(&self, order: &[usize], assumptions: Assumptions) -> Result<(), CannotFuse> {
        // The instruction of each function that the most threads must reach together.
        let mut demands: HashMap<usize, (Together, &str)> = HashMap::new();
        for &at in order {
            let (code, mut found) = (&self.code[&at], None);
            for (index, inst) in code.insts.iter().enumerate() {
                let own = rules::together(inst).map(|it| (it, inst.opcode));
                let Some(demand) = own.or_else(|| demands.get(&self.callee(inst)?).copied()) else {
                    continue;
                };
                let found =
                    found.get_or_insert_with(|| agreements(code, at == self.kernel, assumptions));
                match (demand, found[index]) {
                    (_, Agreement::Block) | ((Together::Warp, _), Agreement::Warp) => {}
                    ((Together::Block, _), _) => return Err(CannotFuse::DivergentBarrier),
                    ((_, opcode), _) => return Err(CannotFuse::DivergentCollective(opcode.into())),
                }
                let most = demands.entry(at).or_insert(demand);
                *most = demand.max(*most);
            }
        }
        Ok(())
    }
}

/// Refuses a kernel for what its signature and its module say.
fn check_kernel(generator: &Generator, entry: usize) -> Result<(), CannotFuse> {
    let (module, header) = (&generator.module, &generator.module.header);
    let kernel = (module.entries.get(entry))
        .ok_or(CannotFuse::Malformed("a member names an entry that exists"))?;
    match generator.support(entry) {
        // A member needs no room for a prologue.
        Ok(_) | Err(Refusal::NoRoom { .. }) => {}
        Err(Refusal::Inseparable(cause)) => return Err(CannotFuse::Inseparable(cause.clone())),
        Err(refusal) => return Err(CannotFuse::NoCopy(refusal.clone())),
    }
    let cluster_limit = kernel.max_cluster.is_some() || kernel.required_cluster.is_some();
    if module.indivisible {
        Err(CannotFuse::Inseparable(Inseparable::UnknownDirective))
    } else if cluster_limit || kernel.needs_cluster || kernel.grid_counts_clusters {
        Err(CannotFuse::Clusters)
    } else if header.sm < 30 || module.text(&header.span).contains("map_f64_to_f32") {
        Err(CannotFuse::OldTarget(header.sm))
    } else {
        Ok(())
    }
}

/// The size of a variable outside functions, unless that is left open, and its alignment.
fn size_and_align(
    module: &Module<'_>,
    declaration: &Declaration,
    storage: &Storage,
) -> Option<(Option<u64>, u32)> {
    let ty = Type::parse(&mut Lexer::new(module.text(&storage.directives)).ok()?).ok()?;
    let declared = ty
        .declarator(&mut Lexer::new(module.text(&declaration.span)).ok()?)
        .ok()?;
    let align = ty.align.unwrap_or(0).max(u32::try_from(ty.bytes?).ok()?);
    align.is_power_of_two().then_some((declared.bytes, align))
}
