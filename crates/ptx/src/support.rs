//! Decides which kernels can have a variant, whether it can wait, and which module it goes in.

use crate::code::FunctionCode;
use crate::constants::ConstantNames;
use crate::module::{Entry, EntryParts, Kind, Module, Space};
use crate::names::display_name;
use crate::prologue::{Form, Prologue};
use crate::reach::{Dependencies, Tie};

/// The variant that a kernel can have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Support {
    /// Whether it can sit on either end of a programmatic edge, or why not.
    pub wait: Result<(), CannotWait>,
    /// Whether it is in the module that is loaded first, because the kernel cannot be separated from
    /// that. It then waits if it can. Otherwise it is generated on request.
    pub in_place: bool,
    /// Whether it can have the forms that [have an epilogue](crate::Form::has_epilogue).
    pub takes_epilogue: bool,
}

impl Support {
    pub(crate) fn allows(&self, form: Form) -> bool {
        match form {
            Form::WithEpilogue | Form::WithEnabler => self.takes_epilogue,
            _ => self.wait.is_ok() || !form.waits(),
        }
    }
}

/// Why a kernel can have no variant. It prints as a clause about the kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It has this instruction, which manages its launch as the prologue would.
    #[error("it already uses {0}")]
    LaunchControl(String),
    /// It launches kernels or graphs from the device.
    #[error("it launches kernels itself")]
    LaunchesKernels,
    /// It calls the function with this symbol, whose code cannot be seen.
    #[error("it calls `{}`, which is in another module", display_name(.0))]
    ExternalCall(String),
    /// The prologue takes 64-bit addresses.
    #[error("its module does not use 64-bit addresses")]
    AddressSize,
    /// Its module was built with `-G`.
    #[error("it was compiled for debugging, and a copy would have no debug information")]
    Debug,
    /// It declares variables in its own body, where no other kernel can name them.
    #[error("it declares .global or .const variables, which a copy would not share")]
    OwnVariables,
    /// It takes a texture, sampler or surface reference.
    #[error("it has a parameter of unknown size")]
    OpaqueParameter,
    /// One more parameter would pass the limit.
    #[error("its parameters take {bytes} of {limit} bytes, leaving no room for a prologue")]
    NoRoom {
        /// The size of its parameters.
        bytes: u64,
        /// The most that a kernel of this module may take.
        limit: u64,
    },
    /// Its variant would have to be in its own module, and that is [loaded](crate::Generator::for_loaded)
    /// already.
    #[error("{0}")]
    Inseparable(Inseparable),
}

/// Why a kernel cannot be copied to another module. It prints as a clause about the kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Inseparable {
    /// The variable with this symbol is not plain memory of the module.
    #[error("it uses `{}`, which is managed, external, or a texture, sampler or surface reference", display_name(.0))]
    SpecialVariable(String),
    /// The variable with this symbol is named where no address can stand, or a local name hides it.
    #[error("it uses `{}` in a way that a copy in another module cannot", display_name(.0))]
    VariableUse(String),
    /// A function's address is valid only with the module that it came from.
    #[error("it calls through a pointer, or takes a function's address")]
    FunctionPointer,
    /// No other module can name such a variable.
    #[error("it uses a variable that is declared inside a function")]
    FunctionVariable,
    /// The address comes from memory or goes there, or has fewer than 64 bits.
    #[error("it uses an address in constant memory that cannot be traced to a variable")]
    ConstantAddress,
    /// The directive's effect on the kernel is not known.
    #[error("its module has a directive that is not known")]
    UnknownDirective,
}

/// Which module the variants go in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VariantModule {
    /// The first, if a second would change the kernel's meaning or speed.
    Either,
    /// Always the first.
    First,
    /// Always a second, since the first is loaded already.
    Second,
}

/// Why a variant cannot wait for its producer. It prints as a clause about the kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CannotWait {
    /// The caller said that the device has no programmatic dependent launch.
    #[error("the GPU or its driver has no programmatic dependent launch")]
    Unavailable,
    /// These caches may hold what was there before the producer wrote.
    #[error("it reads through the constant or texture cache, which could be stale")]
    CachedReads,
    /// A waiting variant has ordinary loads in place of the read-only ones. Those cannot be moved
    /// ahead of a store, so the kernel would wait for memory once for each and not once for all.
    #[error("it would lose its read-only loads, which run ahead of its stores")]
    BatchedLoads,
    /// It has this instruction or directive, which could read stale data for all that is known.
    #[error("it uses `{0}`, which is not known to be safe while another kernel runs")]
    Unknown(String),
    /// Waiting needs sm_90, and the module is for this older architecture.
    #[error("its module is for sm_{0}, and could behave differently if it were compiled for sm_90")]
    OldTarget(u32),
}

/// The first architecture on which the threads of a warp are scheduled independently.
pub(crate) const INDEPENDENT_THREADS_SM: u32 = 70;

/// The support of each entry, in order.
pub(crate) fn decide(
    module: &Module<'_>,
    dependencies: &Dependencies,
    programmatic_launch: bool,
    placement: VariantModule,
) -> Vec<Result<Support, Refusal>> {
    let users = dependencies.reversed();
    let declaration = |at: usize| module.declarations.get(at);
    let body = |at| module.body(declaration(at)?);
    let reaches = |fact: &dyn Fn(usize) -> bool| users.inherit(|at| fact(at).then_some(()));

    let obstacles = users.inherit(|at| match dependencies.nodes[at].external {
        true => Obstacle::of_external(module.text(&declaration(at)?.name)),
        false => Some(Obstacle::Instruction(
            module.text(body(at)?.launch_control.as_ref()?),
        )),
    });
    let unknown = users.inherit(|at| body(at)?.unknown.as_ref());
    let moves_constants = placement == VariantModule::Second && dependencies.has_own_constants;
    let constants = ConstantNames::new(module);
    let tied = users.inherit(|at| {
        let node = &dependencies.nodes[at];
        // Constants are slower to read by their global addresses, so that is a last resort.
        let can_move = || {
            moves_constants
                && FunctionCode::of_declaration(module, &module.declarations[at])
                    .is_some_and(|code| constants.can_move(&code))
        };
        let stays = node.uses_own_constants && !can_move();
        node.tie.or(stays.then_some(Tie::ConstantAddress))
    });
    let batched = reaches(&|at| {
        body(at).is_some_and(|body| match moves_constants {
            true => body.constant_may_pass_store,
            false => body.load_may_pass_store,
        })
    });
    let own_end = reaches(&|at| body(at).is_some_and(|body| body.needs_own_end));
    let cached = reaches(&|at| match declaration(at).map(|it| &it.kind) {
        Some(Kind::Variable(storage)) => storage.space == Space::Const && !moves_constants,
        _ => body(at)
            .is_some_and(|body| body.uses_constants() && !moves_constants || body.uses_textures),
    });
    let can_raise = can_raise_target(module);

    let support = |(entry, kernel): (&Entry, &EntryParts)| {
        let at = kernel.declaration;
        let obstacle = obstacles[at].map(Obstacle::refusal);
        if let Some(refusal) = obstacle.or_else(|| refusal(module, entry, kernel)) {
            return Err(refusal);
        }
        let in_place =
            placement == VariantModule::First || module.indivisible || tied[at].is_some();
        if in_place && placement == VariantModule::Second {
            let cause = tied[at].map_or(Inseparable::UnknownDirective, |tie| tie.explain(module));
            return Err(Refusal::Inseparable(cause));
        }
        // Raising the first module's target would change how its original kernels are scheduled.
        let reschedules_originals = in_place && module.header.sm < INDEPENDENT_THREADS_SM;
        let wait = if !programmatic_launch {
            Err(CannotWait::Unavailable)
        } else if cached[at].is_some() {
            Err(CannotWait::CachedReads)
        } else if !can_raise || reschedules_originals {
            Err(CannotWait::OldTarget(module.header.sm))
        } else if let Some(span) = unknown[at] {
            let words = module.text(span).chars().filter(char::is_ascii_graphic);
            Err(CannotWait::Unknown(words.take(120).collect()))
        } else if batched[at].is_some() {
            Err(CannotWait::BatchedLoads)
        } else {
            Ok(())
        };
        let has_room = entry
            .params
            .iter()
            .map(|it| u64::from(it.bytes) + u64::from(it.align))
            .sum::<u64>()
            <= 2048;
        Ok(Support {
            takes_epilogue: wait.is_ok() && !in_place && has_room && own_end[at].is_none(),
            wait,
            in_place,
        })
    };
    module
        .entries
        .iter()
        .zip(&module.kernels)
        .map(support)
        .collect()
}

/// Whether every function means the same with the target raised to sm_90. This is decided for the
/// whole module, so that any of its kernels can be generated together. Before sm_70 a warp ran in
/// step, and code may rely on that. A second `.target` would lower the target again.
fn can_raise_target(module: &Module<'_>) -> bool {
    let in_step = module.header.sm < INDEPENDENT_THREADS_SM;
    let mut bodies = module.declarations.iter().filter_map(|it| module.body(it));
    !module.header.retargeted
        && !bodies.any(|body| body.retired || in_step && body.may_need_lockstep)
}

/// Why this kernel cannot be copied, whatever it calls.
fn refusal(module: &Module<'_>, entry: &Entry, kernel: &EntryParts) -> Option<Refusal> {
    let bytes = entry.params.iter().fold(0_u64, |end, param| {
        end.next_multiple_of(param.align.into()) + u64::from(param.bytes)
    });
    // The higher limit needs a newer driver and GPU, which the kernel may not have asked for.
    let large = bytes > 4096 && module.header.version >= (8, 1);
    let limit = if large { 32764 } else { 4096 };
    Some(if module.header.address_size != Some(64) {
        Refusal::AddressSize
    } else if module.header.debug {
        Refusal::Debug
    } else if kernel.body.has_statics {
        Refusal::OwnVariables
    } else if kernel.opaque_params {
        Refusal::OpaqueParameter
    } else if bytes.next_multiple_of(8) + size_of::<Prologue>() as u64 > limit {
        Refusal::NoRoom { bytes, limit }
    } else {
        return None;
    })
}

/// Something in a function that denies a variant to every kernel that can reach it.
#[derive(Clone, Copy)]
enum Obstacle<'a> {
    Instruction(&'a str),
    Launch,
    External(&'a str),
}

impl<'a> Obstacle<'a> {
    fn of_external(name: &'a str) -> Option<Self> {
        let launches = name.trim_start_matches('_').starts_with("cuda")
            && (name.contains("Launch") || name.contains("GetParameterBuffer"));
        match name {
            // The driver supplies these, and they have no bearing on launches.
            "vprintf"
            | "malloc"
            | "free"
            | "__assertfail"
            | "cudaGraphSetConditional"
            | "cudaGraphKernelNodeSetEnabled" => None,
            _ if launches => Some(Self::Launch),
            _ => Some(Self::External(name)),
        }
    }

    fn refusal(self) -> Refusal {
        match self {
            Self::Instruction(opcode) => Refusal::LaunchControl(opcode.into()),
            Self::Launch => Refusal::LaunchesKernels,
            Self::External(name) => Refusal::ExternalCall(name.into()),
        }
    }
}
