//! The executable graphs that exist, each with its nodes as they would be launched.

use kerngraph_plan::native::NativeNode;
use rustc_hash::FxHashMap;

use super::graph::Origins;
use super::leaks::{Allocations, Pile, Usage};
use super::left_out::BetweenNodes;
use super::memory::{FromDriver, Memory};
use super::order::HostCall;
use super::pools::Block;
use super::ranges::Reference;
use super::{Failure, Found, Site, free_order, frozen, settings, update};
use crate::finding::Code;
use crate::record::{Graph, Handle, What, Work};

/// A node of an executable. It outlives the node that it was copied from.
#[derive(Debug)]
pub struct Step {
    pub id: Handle,
    /// The positions of the steps that it depends on.
    pub after: Vec<usize>,
    /// The graphs inside it have been moved to `inner`.
    pub work: Work,
    pub made: Option<Site>,
    pub inner: Vec<Vec<Step>>,
    pub references: Vec<Reference<FromDriver>>,
    pub blocks: Vec<Reference<Block>>,
    enabled: bool,
}

impl Step {
    /// The call that made its node, unless that was captured.
    pub fn made_by_hand(&self) -> Option<&Site> {
        let made = self.made.as_ref()?;
        made.call()?.contains("GraphAdd").then_some(made)
    }

    fn new(
        id: Handle,
        work: Work,
        made: Option<&Site>,
        from: &Origins,
        memory: &mut Memory,
    ) -> Self {
        let (work, graphs) = match work {
            Work::Child(graph) => (Work::Child(Graph::default()), vec![graph]),
            Work::Conditional(bodies) => (Work::Conditional(Vec::new()), bodies),
            work => (work, Vec::new()),
        };
        if let Work::Allocation { address, bytes } = work {
            memory.allocations.forget(address, bytes);
        }
        Self {
            id,
            after: Vec::new(),
            references: memory.references(&work, made),
            blocks: memory.pools.references(&work, made),
            work,
            made: made.cloned(),
            inner: graphs.into_iter().map(|g| steps(g, from, memory)).collect(),
            enabled: true,
        }
    }
}

fn steps(graph: Graph, origins: &Origins, memory: &mut Memory) -> Vec<Step> {
    let step = |node: NativeNode<Work>| {
        let id = node.handle as Handle;
        Step {
            after: node.predecessors().map(usize::from).collect(),
            ..Step::new(id, node.work, origins.of(id), origins, memory)
        }
    };
    graph.native.nodes.into_iter().map(step).collect()
}

/// The steps that run, at every depth.
fn enabled(steps: &[Step]) -> Vec<&Step> {
    let mut all = Vec::new();
    for step in steps.iter().filter(|step| step.enabled) {
        all.push(step);
        all.extend(step.inner.iter().flat_map(|inner| enabled(inner)));
    }
    all
}

/// An update pairs steps by position. They keep their first handles and cluster sizes, and stay
/// disabled.
fn inherit(new: &mut [Step], old: &[Step]) {
    for (new, old) in new.iter_mut().zip(old) {
        (new.id, new.enabled) = (old.id, old.enabled);
        if let (Work::Kernel(new), Work::Kernel(old)) = (&mut new.work, &old.work) {
            new.cluster = old.cluster;
        }
        for (new, old) in new.inner.iter_mut().zip(&old.inner) {
            inherit(new, old);
        }
    }
}

/// For each handle, the way down to its step: a position, and then pairs of a graph and a position.
fn index(steps: &[Step], path: &mut Vec<usize>, paths: &mut FxHashMap<Handle, Vec<usize>>) {
    for (at, step) in steps.iter().enumerate() {
        path.push(at);
        paths.insert(step.id, path.clone());
        for (graph, inner) in step.inner.iter().enumerate() {
            path.push(graph);
            index(inner, path, paths);
            path.pop();
        }
        path.pop();
    }
}

/// What each launch needs, so that it does not cost a walk over the graph.
#[derive(Debug, Default)]
struct Digest {
    hosts: Vec<HostCall>,
    allocates_or_frees: bool,
}

#[derive(Debug)]
struct Executable {
    /// The graph that it was instantiated from, which may be gone.
    source: Handle,
    steps: Vec<Step>,
    paths: FxHashMap<Handle, Vec<usize>>,
    digest: Option<Digest>,
    /// The count of changes to memory when its addresses were last checked.
    checked: Option<u64>,
    /// Its launches that were recorded, for as long as it is unchanged.
    launches: Option<u64>,
    frees_on_launch: bool,
    /// Its latest update was not described, so its steps' arguments are not known.
    is_outdated: bool,
    usage: Usage,
}

impl Executable {
    fn changed(&mut self) {
        (self.digest, self.checked, self.launches) = (None, None, None);
    }

    fn step(&mut self, node: Handle) -> Option<&mut Step> {
        if self.paths.is_empty() {
            index(&self.steps, &mut Vec::new(), &mut self.paths);
        }
        let (first, rest) = self.paths.get(&node)?.split_first()?;
        rest.chunks(2)
            .try_fold(self.steps.get_mut(*first)?, |step, way| {
                step.inner.get_mut(way[0])?.get_mut(way[1])
            })
    }

    fn digest(&mut self) -> &Digest {
        self.digest.get_or_insert_with(|| {
            let mut digest = Digest::default();
            for step in enabled(&self.steps) {
                match step.work {
                    Work::Host { function, first } => digest.hosts.push(HostCall {
                        function,
                        first,
                        added: step.made.clone(),
                    }),
                    Work::Allocation { .. } | Work::Free { .. } => digest.allocates_or_frees = true,
                    _ => {}
                }
            }
            digest
        })
    }

    fn check(&mut self, launch: &Site, memory: &Memory) -> Vec<Found> {
        let before = self.checked.replace(memory.changes());
        if before == self.checked || self.is_outdated {
            return Vec::new();
        }
        let steps = enabled(&self.steps);
        let mut found = Vec::from_iter(memory.pools.check(launch, &steps));
        let pageable = |step: &&Step| memory.sources.check(launch, step, before.is_none());
        match memory.check(launch, &steps) {
            Some(freed) => found.push(freed),
            None => found.extend(steps.iter().filter_map(pageable)),
        }
        found
    }
}

#[derive(Debug, Default)]
pub struct Executables {
    live: FxHashMap<Handle, Executable>,
    allocations: Allocations,
    pile: Pile,
    between_nodes: BetweenNodes,
    driver: (u32, u32),
    pub made: u64,
    /// Counts those that were destroyed, and updates.
    pub replaced: u64,
}

impl Executables {
    pub fn new(driver: (u32, u32)) -> Self {
        Self {
            driver,
            ..Self::default()
        }
    }

    pub fn has(&self, exec: Handle) -> bool {
        self.live.contains_key(&exec)
    }

    /// Where an executable was instantiated, and its steps that run.
    pub fn contents(&self, exec: Handle) -> Option<(&Site, Vec<&Step>)> {
        let executable = self.live.get(&exec)?;
        let known = if executable.is_outdated {
            &[][..]
        } else {
            &executable.steps
        };
        Some((&executable.usage.made, enabled(known)))
    }

    /// The oldest first.
    pub fn sites(&self) -> Vec<(Site, Vec<Site>)> {
        let sites = |live: &Executable| {
            let nodes = enabled(&live.steps)
                .into_iter()
                .filter_map(|step| step.made.clone());
            (live.usage.made.clone(), nodes.collect())
        };
        let mut all = Vec::from_iter(self.live.values().map(sites));
        all.sort_by_key(|(made, _)| made.time);
        all
    }

    pub fn host_calls(&mut self, exec: Handle) -> Vec<HostCall> {
        let executable = self.live.get_mut(&exec);
        executable.map_or_else(Vec::new, |found| found.digest().hosts.clone())
    }

    pub fn freed(&mut self, address: u64) {
        self.allocations.freed(address);
    }

    pub fn apply(
        &mut self,
        what: What,
        site: &Site,
        origins: &Origins,
        memory: &mut Memory,
    ) -> Vec<Found> {
        match what {
            What::Launched { exec, .. } => self.launched(exec, site, memory),
            What::Instantiated {
                exec,
                frees_on_launch,
                graph,
            } => {
                self.made += 1;
                let executable = Executable {
                    source: graph.id,
                    steps: steps(graph, origins, memory),
                    paths: FxHashMap::default(),
                    digest: None,
                    checked: None,
                    launches: Some(0),
                    frees_on_launch,
                    is_outdated: false,
                    usage: self.pile.made(site),
                };
                let all = enabled(&executable.steps);
                let mut found = self.between_nodes.check(&all, memory);
                found.extend(all.iter().filter_map(|step| settings::shared_memory(step)));
                found.extend(all.into_iter().filter_map(settings::cluster_grid));
                found.extend(free_order::check(&executable.steps));
                self.live.insert(exec, executable);
                found
            }
            What::RanBetweenNodes(work) => {
                self.between_nodes.ran(work, site);
                Vec::new()
            }
            What::ExecDestroyed { exec } => {
                self.replaced += 1;
                let gone = self.live.remove(&exec);
                let outlived =
                    |gone: Executable| self.allocations.outlive(exec, &gone.usage.made, site);
                Vec::from_iter(gone.and_then(outlived))
            }
            what => Vec::from_iter(self.change(what, site, origins, memory)),
        }
    }

    fn change(
        &mut self,
        what: What,
        site: &Site,
        origins: &Origins,
        memory: &mut Memory,
    ) -> Option<Found> {
        let (What::Updated { exec, .. }
        | What::UpdatedUnseen { exec }
        | What::NodeSet { exec, .. }
        | What::NodeEnabled { exec, .. }) = what
        else {
            return None;
        };
        let executable = self.live.get_mut(&exec)?;
        executable.changed();
        match what {
            What::Updated { graph, .. } => {
                let mut new = steps(graph, origins, memory);
                let lost = settings::cluster_size(&executable.steps, &new, site, self.driver);
                inherit(&mut new, &executable.steps);
                (executable.steps, executable.is_outdated) = (new, false);
                self.replaced += 1;
                return lost;
            }
            What::UpdatedUnseen { .. } => {
                executable.is_outdated = true;
                self.replaced += 1;
            }
            What::NodeSet { node, work, .. } => {
                let step = executable.step(node)?;
                let mut new = [Step::new(node, work, Some(site), origins, memory)];
                inherit(&mut new, std::slice::from_ref(step));
                new[0].after = std::mem::take(&mut step.after);
                [*step] = new;
            }
            What::NodeEnabled { node, on, .. } => executable.step(node)?.enabled = on,
            _ => {}
        }
        None
    }

    fn launched(&mut self, exec: Handle, site: &Site, memory: &Memory) -> Vec<Found> {
        let Some(executable) = self.live.get_mut(&exec) else {
            return Vec::new();
        };
        self.pile.launched(&mut executable.usage);
        if executable.digest().allocates_or_frees {
            let steps = enabled(&executable.steps);
            self.allocations
                .launched(exec, &steps, executable.frees_on_launch, site);
        }
        let mut found = executable.check(site, memory);
        executable.launches = executable.launches.map(|launches| launches + 1);
        if executable.launches == Some(2) {
            let steps = enabled(&executable.steps).into_iter();
            found.extend(steps.filter_map(|step| frozen::check(step, site)));
        }
        found
    }

    pub fn failed(
        &mut self,
        what: What,
        failure: &Failure,
        origins: &Origins,
        memory: &mut Memory,
    ) -> Option<Found> {
        match what {
            What::Instantiated { graph, .. } => self.second_executable(&graph, failure),
            What::LaunchFailed { exec, .. } => self.allocations.launch_failed(exec, failure),
            What::Updated {
                exec,
                result,
                node,
                graph,
            } => {
                let (old, new) = (self.live.get(&exec)?, steps(graph, origins, memory));
                let finding = update::refused(&old.steps, &new, result, node, failure);
                Some(finding.related(&old.usage.made, "the executable was instantiated here"))
            }
            What::NodeSet { exec, node, work } => {
                let old = self.live.get_mut(&exec)?.step(node);
                let new = Step::new(node, work, None, origins, memory);
                Some(update::node_refused(old.as_deref(), &new, failure))
            }
            _ => None,
        }
    }

    fn second_executable(&self, graph: &Graph, failure: &Failure) -> Option<Found> {
        let first = self.live.values().find(|live| live.source == graph.id)?;
        let forbids = |work: &&Work| {
            matches!(
                work,
                Work::Allocation { .. } | Work::Free { .. } | Work::Conditional(_)
            )
        };
        let node = (graph.native.nodes)
            .iter()
            .map(|node| &node.work)
            .find(forbids)?
            .words();
        let message = format!("a graph that holds {node} can have only one executable at a time");
        let finding = Found::error(Code::GraphCallFailed, &failure.site, message)
            .related(&first.usage.made, "its executable was instantiated here");
        Some(
            failure.quote(finding).help(
                "destroy that one first with cudaGraphExecDestroy, or capture the graph again",
            ),
        )
    }

    /// A process that is cut short has had no chance to free anything.
    pub fn finish(&mut self, exited: bool) -> Vec<Found> {
        let mut found = Pile::findings(self.live.values().map(|executable| &executable.usage));
        if exited {
            found.extend(self.allocations.never_freed());
        }
        found
    }
}
