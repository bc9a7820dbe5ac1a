//! What a graph costs on the host, and the number of runs after which it pays.

use std::fmt;
use std::time::Duration;

use kerngraph_plan::diagnostic::counted;
use kerngraph_report::{Item, ItemKind, Time};

use crate::timing::calibration::OnStream;
use crate::timing::host_times::HostTimes;
use crate::timing::outline::PlanOutline;

/// The host's time for a profiled graph. The same graph with no profile has fewer nodes, or as many.
#[derive(Clone, Debug)]
pub struct Costs {
    layout: Duration,
    lower: Duration,
    instantiate: Duration,
    launch: Duration,
    /// The mean run, and the estimate for it on a stream.
    run: Duration,
    on_stream: Option<Duration>,
}

impl Costs {
    pub(super) fn new(
        host_times: &HostTimes,
        planned: &PlanOutline,
        stream: Option<OnStream>,
    ) -> Self {
        let outline = &planned.outline;
        let runs = outline.items[0].time.count;
        let per_run = |nanoseconds: u128| {
            Duration::from_nanos((nanoseconds / u128::from(runs.max(1))) as u64)
        };
        let all = |stream| {
            let each = |(at, item)| on_stream(item, planned.deciding.contains(&at), stream);
            outline.items.iter().enumerate().map(each).sum()
        };
        // The reference device has no stream, and runs a segment inside any call.
        let launch = per_run(stream.map_or(0, |_| host_times.runs.launch.as_nanos()));
        Self {
            layout: host_times.layout,
            lower: host_times.lower,
            instantiate: host_times.instantiate,
            launch,
            run: per_run(outline.items[0].time.total.into()).max(launch),
            on_stream: stream.filter(|_| runs > 0).map(all).map(per_run),
        }
    }

    /// Checking and planning the graph, with any planning again.
    pub fn compile(&self) -> Duration {
        self.layout + self.lower
    }

    /// Allocating its memory, capturing its library steps, and building its CUDA graphs.
    pub fn instantiate(&self) -> Duration {
        self.instantiate
    }

    /// The calls that launch its CUDA graphs, in the mean run.
    pub fn launch(&self) -> Duration {
        self.launch
    }

    /// An estimate of the runs after which compiling and instantiating have paid for themselves.
    ///
    /// It compares with the same steps launched one by one on a stream. There each takes its measured
    /// time or that of an empty launch, whichever is longer, and each condition on the device takes a
    /// launch and a wait. It is `None` if that is no slower, before any run, and on the reference device.
    pub fn pays_after(&self) -> Option<u64> {
        let saved = self.on_stream?.checked_sub(self.run)?.as_nanos();
        let once = (self.compile() + self.instantiate).as_nanos();
        (saved > 0).then(|| once.div_ceil(saved) as u64)
    }
}

/// The nanoseconds that an item would have taken on a stream, in all runs.
fn on_stream(item: &Item, decides: bool, stream: OnStream) -> u128 {
    let times = |count: u64, each: Duration| u128::from(count) * each.as_nanos();
    match item.kind {
        ItemKind::Step => times(item.time.count, stream.launch).max(item.time.total.into()),
        ItemKind::HostStep => item.time.total.into(),
        ItemKind::Branch if decides => times(item.time.count, stream.round_trip),
        ItemKind::Loop if decides => times(item.trips.total, stream.round_trip),
        _ => 0,
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [compile, layout, lower, instantiate, launch] = [
            self.compile(),
            self.layout,
            self.lower,
            self.instantiate,
            self.launch,
        ]
        .map(Time);
        write!(
            f,
            "compile {compile} (layout {layout}, lower {lower}), instantiate {instantiate}, launch {launch} a run"
        )?;
        let Some(on_stream) = self.on_stream.map(Time) else {
            return Ok(());
        };
        write!(
            f,
            "\non a stream a run would take about {on_stream}, so the graph "
        )?;
        match self.pays_after() {
            Some(runs) => write!(f, "pays after {}", counted(runs, "run")),
            None => write!(f, "saves no time"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_graph_pays_once_its_savings_cover_what_it_cost() {
        let micros = Duration::from_micros;
        let pays = |on_stream: Option<u64>| {
            let (layout, lower, instantiate) = (micros(100), micros(200), micros(700));
            let (launch, run, on_stream) = (micros(5), micros(50), on_stream.map(micros));
            Costs {
                layout,
                lower,
                instantiate,
                launch,
                run,
                on_stream,
            }
            .pays_after()
        };
        let found = [Some(150), Some(80), Some(50), Some(20), None].map(pays);
        assert_eq!(found, [Some(10), Some(34), None, None, None]);
    }
}
