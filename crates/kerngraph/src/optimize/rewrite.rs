//! Rewrites a native graph, with the bodies of its conditional nodes, as steps and regions of ours.
//!
//! Each handle becomes a word of device memory, to which the kernels that set it now store. Each node
//! becomes a launch that writes a token of its own and reads those of the nodes that it follows, so
//! the steps keep the graph's edges and gain none.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use index_vec::IndexVec;
use kerngraph_driver::{self as driver, Conditional};
use kerngraph_plan::ids::NativeId;
use kerngraph_plan::lift::RecordedLaunch;
use kerngraph_plan::limits::DEPTH;
use kerngraph_plan::native::{NativeGraph, NativeNode, NativeWork};
use kerngraph_plan::placement::NodeKind;
use kerngraph_plan::reason::NoVariant;
use kerngraph_plan::step::Mode;
use kerngraph_plan::target::KernelId;
use kerngraph_ptx::RequestError;

use super::ConditionalNode;
use crate::device::kernel::Code;
use crate::device::recover::Recovery;
use crate::error::{Error, MapDriverError, Result};
use crate::library::launches::recorded_launches;
use crate::{
    Access, Arg, Buffer, Device, Graph, Kernel, Loop, Module, Region, Shape, Token, update,
};

/// Why a graph must run as it is.
pub(super) enum NotRewritten {
    Holds(NodeKind),
    Node(String, NoVariant),
    SpecialEdges,
    BodyNotGiven,
    /// The driver does not say whether it gives the handle its default again in each trip.
    DefaultInsideLoop,
    TooDeep,
    /// The rewritten graph breaks a rule of ours, in these words.
    Refused(String),
}

impl fmt::Display for NotRewritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Holds(kind) => write!(f, "it holds {kind}"),
            Self::Node(name, why) => write!(f, "`{name:.100}` {why}"),
            Self::SpecialEdges => write!(f, "it has programmatic edges"),
            Self::BodyNotGiven => write!(f, "a conditional node was not passed along"),
            Self::DefaultInsideLoop => {
                write!(f, "a handle inside a while node has a default value")
            }
            Self::TooDeep => write!(f, "its conditional nodes are nested more than {DEPTH} deep"),
            Self::Refused(words) => f.write_str(words),
        }
    }
}

enum RewriteFailure {
    NotRewritten(NotRewritten),
    Failed(Error),
}

impl From<NotRewritten> for RewriteFailure {
    fn from(obstacle: NotRewritten) -> Self {
        Self::NotRewritten(obstacle)
    }
}

impl From<Error> for RewriteFailure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<RequestError> for RewriteFailure {
    fn from(error: RequestError) -> Self {
        NotRewritten::Refused(error.to_string()).into()
    }
}

struct Rewriter<'a> {
    device: &'a Device,
    recovery: Recovery<'a>,
    conditionals: &'a [ConditionalNode],
    /// A word for each of those.
    words: Buffer<u32>,
    /// The kernel that takes the place of each original, and whether it sets handles.
    kernels: HashMap<KernelId, (Kernel, bool, Arc<Code>)>,
    /// For each conditional node around the next node, whether it is a while node.
    nesting: Vec<bool>,
    /// The token of the step that was added last, if that is a launch in the open list.
    last_launch: Option<Token>,
    graph: Graph,
}

/// # Safety
/// As for [`Device::optimize`], of whose graph `nodes` is the description.
#[track_caller]
pub(super) unsafe fn rewrite(
    device: &Device,
    nodes: NativeGraph,
    conditionals: &[ConditionalNode],
) -> Result<Result<Graph, NotRewritten>> {
    let mut rewriter = Rewriter {
        device,
        recovery: Recovery::new(device),
        conditionals,
        words: device.zeros(conditionals.len())?.named("handles"),
        kernels: HashMap::new(),
        nesting: Vec::new(),
        last_launch: None,
        graph: Graph::new("optimized"),
    };
    for (at, conditional) in conditionals.iter().enumerate() {
        if let Some(value) = conditional.default_value {
            (rewriter.graph.fill(&rewriter.words.at(at), value)).label("default value");
        }
    }
    match rewriter.list(&nodes, &[]) {
        Ok(_) => Ok(Ok(rewriter.graph)),
        Err(RewriteFailure::NotRewritten(why)) => Ok(Err(why)),
        Err(RewriteFailure::Failed(error)) => Err(error),
    }
}

impl Rewriter<'_> {
    /// Adds the nodes of one graph, whose first nodes follow the steps that write `entry`. Returns the
    /// tokens that show that all of them have finished.
    fn list(&mut self, nodes: &NativeGraph, entry: &[Token]) -> Result<Vec<Token>, RewriteFailure> {
        let edges = nodes.nodes.iter().flat_map(|node| &node.after);
        if nodes.edges_unknown || edges.clone().any(|(_, edge)| !edge.is_ordinary()) {
            return Err(NotRewritten::SpecialEdges.into());
        }
        let launches = recorded_launches(self.device, &mut self.recovery, nodes, None, false)?;
        let mut ends = IndexVec::<NativeId, Vec<Token>>::new();
        for (node, launch) in nodes.nodes.iter().zip(launches.iter()) {
            let after = match node.after.is_empty() {
                true => entry.to_vec(),
                false => union(node.after.iter().map(|(from, _)| &ends[*from])),
            };
            ends.push(match (&node.work, launch) {
                (_, Ok(launch)) => vec![self.launch(launch, &after)?],
                (NativeWork::Empty, _) => after,
                (NativeWork::Other(NodeKind::Conditional), _) => self.conditional(node, after)?,
                (work, Err(why)) if work.is_device_work() => {
                    return Err(NotRewritten::Node(work.name(), why.clone()).into());
                }
                (work, _) => return Err(NotRewritten::Holds(work.kind()).into()),
            });
        }
        Ok(union(nodes.sinks().map(|sink| &ends[sink])))
    }

    fn launch(
        &mut self,
        launch: &RecordedLaunch,
        after: &[Token],
    ) -> Result<Token, RewriteFailure> {
        let (kernel, sets_handles) = self.kernel(launch)?;
        let sides = |[x, y, z]: [u32; 3]| (x as usize, y as usize, z as usize);
        let shape = Shape::blocks(sides(launch.shape.grid), sides(launch.shape.block));
        let shape = shape.shared_bytes(launch.shape.shared_bytes as usize);
        let (args, own) = (launch.arguments.iter().map(Arg::bytes), Token::new());
        // SAFETY: it does what its node did, after all that its node followed.
        let step = unsafe { self.graph.launch(&kernel, shape, Vec::from_iter(args)) };
        let step = after
            .iter()
            .map(read_token)
            .fold(step, |step, it| step.uses(it));
        match sets_handles {
            true => step.token(own).uses(update(&self.words)),
            false => step.token(own),
        };
        self.last_launch = Some(own);
        Ok(own)
    }

    fn kernel(&mut self, launch: &RecordedLaunch) -> Result<(Kernel, bool), RewriteFailure> {
        if let Some((kernel, sets_handles, _)) = self.kernels.get(&KernelId::of(&launch.kernel)) {
            return Ok((kernel.clone(), *sets_handles));
        }
        let original = Code::shared(launch.kernel.clone());
        let word = |at: usize| self.words.address() + 4 * at as u64;
        let handles = self.conditionals.iter().map(|it| it.parts.handle);
        let words = Vec::from_iter(handles.enumerate().map(|(at, handle)| (handle, word(at))));
        let mut replacement = None;
        if let (Some(ptx), true) = (&original.facts.ptx, original.facts.is_recovered) {
            let (member, symbol) = (ptx.member(), &ptx.signature().name);
            let address_of = |name: &str| {
                let missing = format!("the driver does not find the variable `{name}`");
                (ptx.variable(name)).ok_or(RewriteFailure::from(NotRewritten::Refused(missing)))
            };
            if let Some(text) =
                (member.generator).with_handles_in_memory(member.entry, &words, address_of)?
            {
                let module = match Module::from_ptx(self.device, &text, Vec::new()) {
                    Err(error @ driver::Error::Call { .. }) => Err(error).driver_err()?,
                    module => module.map_err(|it| NotRewritten::Refused(it.to_string()))?,
                };
                replacement = Some(module.kernel(symbol)?);
            }
        }
        let sets_handles = replacement.is_some();
        let kernel = replacement.unwrap_or_else(|| Kernel(original.clone()));
        // The original is kept so that its identity is not given to another kernel.
        let entry = (kernel.clone(), sets_handles, original);
        self.kernels.insert(KernelId::of(&launch.kernel), entry);
        Ok((kernel, sets_handles))
    }

    fn conditional(
        &mut self,
        node: &NativeNode,
        mut after: Vec<Token>,
    ) -> Result<Vec<Token>, RewriteFailure> {
        let mut given = self.conditionals.iter().enumerate();
        let (at, conditional) =
            (given.find(|(_, it)| it.node == node.handle)).ok_or(NotRewritten::BodyNotGiven)?;
        if conditional.default_value.is_some() && self.nesting.contains(&true) {
            return Err(NotRewritten::DefaultInsideLoop.into());
        } else if self.nesting.len() == DEPTH as usize {
            return Err(NotRewritten::TooDeep.into());
        }
        let (word, kind) = (self.words.at(at), conditional.parts.kind);
        let repeats = kind == Conditional::While;
        self.graph.begin(match kind {
            Conditional::If { .. } => Region::If((&word).into()),
            Conditional::Switch { .. } => Region::Switch((&word).into()),
            Conditional::While => Region::Loop(Loop::while_(&word)),
        });
        self.nesting.push(repeats);
        self.last_launch = None;
        let (context, mut ends) = (self.device.context("read a graph")?, Vec::new());
        // The first steps of a trip read this token, and the last step of the one before writes it.
        let trip = Token::new();
        after.extend(repeats.then_some(trip));
        for (arm, &body) in conditional.parts.bodies.iter().enumerate() {
            if arm > 0 {
                self.graph.next_arm();
            }
            let raw = std::ptr::with_exposed_provenance_mut(body);
            // SAFETY: the caller of `rewrite` vouched that the node is of its live graph.
            let nodes = unsafe { driver::Graph::borrow(context, raw) }.describe();
            ends.push(self.list(&nodes.driver_err()?, &after)?);
        }
        let mut ends = union(ends.iter());
        if repeats && !ends.is_empty() {
            self.end_trip(&ends, trip);
            ends.clear();
        }
        self.nesting.pop();
        self.last_launch = None;
        self.graph.end();
        Ok(union([&after, &ends].into_iter()))
    }

    /// Makes `trip` written once all of a body has finished. A body that ends in one launch needs no
    /// further step for that.
    fn end_trip(&mut self, ends: &[Token], trip: Token) {
        if self.last_launch == Some(ends[0]) && ends.len() == 1 {
            self.graph.last().token(trip);
            return;
        }
        let scratch = self.graph.temp::<u8>("end of trip", 1);
        let step = self
            .graph
            .fill(&scratch, 0)
            .label("end of trip")
            .token(trip);
        ends.iter()
            .map(read_token)
            .fold(step, |step, it| step.uses(it));
    }
}

fn read_token(token: &Token) -> Access {
    let mut access = token.access();
    access.mode = Mode::Read;
    Access(access)
}

fn union<'a>(lists: impl Iterator<Item = &'a Vec<Token>>) -> Vec<Token> {
    let mut all = Vec::from_iter(lists.flatten().copied());
    all.sort_unstable_by_key(|token| token.id());
    all.dedup();
    all
}
