//! What `measure dsmem` found. These types are its JSON, so fields are only ever added.

use std::fmt::{Display, Formatter, Result};

use kerngraph_plan::diagnostic::Plain;
use kerngraph_plan::table::Table;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    pub device: String,
    pub compute_capability: String,
    pub cuda: String,
    pub multiprocessors: u32,
    pub latency_cycles: Latencies,
    pub remote_group: Group,
    pub cluster_sizes: Vec<ClusterSize>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

/// Of one load that depends on the load before.
#[derive(Default, Serialize)]
pub struct Latencies {
    pub shared: Spread,
    pub own_through_cluster: Spread,
    pub remote: Spread,
    pub l2: Spread,
    pub device_memory: Spread,
}

#[derive(Default, Serialize)]
pub struct Group {
    pub cluster_blocks: u32,
    pub threads_per_block: usize,
    pub loads_per_thread: usize,
    pub issued_cycles: Spread,
    pub arrived_cycles: Spread,
    pub block_finished_cycles: Spread,
    pub cluster_finished_cycles: Spread,
}

/// With one block on a multiprocessor.
#[derive(Default, Serialize)]
pub struct ClusterSize {
    pub blocks: usize,
    pub resident_clusters: usize,
    pub idle_multiprocessors: usize,
    pub barrier_cycles: Spread,
    pub relaxed_barrier_cycles: Spread,
    pub ring_bytes_per_second: Spread,
    pub ring_bytes_per_cycle_per_block: Spread,
}

impl Spread {
    pub fn of(mut trials: Vec<f64>) -> Self {
        trials.sort_by(f64::total_cmp);
        let [min, median, max] = [0, 1, 2].map(|half| trials[(trials.len() - 1) * half / 2]);
        Self { min, median, max }
    }
}

/// A title, and named times in cycles.
pub type Times = (String, Vec<(&'static str, Spread)>);

impl Report {
    pub fn heading(&self) -> String {
        let (name, count) = (Plain(&self.device), self.multiprocessors);
        format!("{name}, {count} multiprocessors, CUDA {}", self.cuda)
    }

    pub fn times(&self) -> [Times; 2] {
        let (latency, group) = (&self.latency_cycles, &self.remote_group);
        let loads = vec![
            ("own shared memory", latency.shared),
            ("own, through the cluster", latency.own_through_cluster),
            ("another block's", latency.remote),
            ("L2 cache", latency.l2),
            ("device memory", latency.device_memory),
        ];
        let marks = vec![
            ("until issued", group.issued_cycles),
            ("until arrived", group.arrived_cycles),
            ("until the block is done", group.block_finished_cycles),
            ("until the cluster is done", group.cluster_finished_cycles),
        ];
        let (each, blocks, threads) = (
            group.loads_per_thread,
            group.cluster_blocks,
            group.threads_per_block,
        );
        let title = format!("{each} remote loads a thread, {blocks} blocks of {threads}");
        [("One dependent load".into(), loads), (title, marks)]
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, "{}", self.heading())?;
        for (title, rows) in self.times() {
            let title = format!("{title}, in cycles");
            let mut table = Table::new(&[&title, "median", "min", "max"]);
            for (name, Spread { min, median, max }) in rows {
                let figures = [median, min, max].map(|cycles| format!("{cycles:.1}"));
                table.row([format!("  {name}")].into_iter().chain(figures));
            }
            write!(f, "\n{table:#}")?;
        }
        let mut table = Table::new(&["", "resident", "idle", "sync()", "relaxed", "ring", "ring"])
            .text_columns(0)
            .indent(2);
        table.row([
            "blocks",
            "clusters",
            "SMs",
            "cycles",
            "cycles",
            "TB/s",
            "bytes/cycle/SM",
        ]);
        for size in &self.cluster_sizes {
            table.row([
                size.blocks.to_string(),
                size.resident_clusters.to_string(),
                size.idle_multiprocessors.to_string(),
                format!("{:.0}", size.barrier_cycles.median),
                format!("{:.0}", size.relaxed_barrier_cycles.median),
                format!("{:.2}", size.ring_bytes_per_second.median / 1e12),
                format!("{:.1}", size.ring_bytes_per_cycle_per_block.median),
            ]);
        }
        let title = "Barriers and ring bandwidth by cluster size, one block on a multiprocessor";
        write!(f, "\n{title} (medians)\n{table}")
    }
}
