//! What probes have measured.
//!
//! Each multiprocessor counts cycles for itself. Only differences leave the device, each taken by
//! one thread, so there is nothing here with which to subtract the clocks of two of them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use kerngraph_plan::diagnostic::counted;
use kerngraph_plan::table::Table;

use crate::error::{Error, Result};

/// As `Sample` in `probe.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(super) struct RawSample {
    began_ns: u64,
    ended_ns: u64,
    block: u64,
    span: u32,
    sm: u32,
    warp: u32,
    unused: u32,
    /// By mark; all ones for a mark that the span did not make.
    cycles: [u64; 4],
}

/// A length of time in one multiprocessor's clock cycles. That clock's rate varies, so it is not
/// a [`Duration`] and does not convert to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cycles(u64);

impl Cycles {
    /// The number of cycles.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Cycles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&counted(self.0, "cycle"))
    }
}

/// What a time is measured up to, from the beginning of its span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mark {
    /// `issued()`: the warp has issued the instructions.
    Issued,
    /// `arrived(...)`: the values are in its registers.
    Arrived,
    /// `block_finished()`: every warp of the block has got as far.
    BlockFinished,
    /// `cluster_finished()`: every warp of the cluster has.
    ClusterFinished,
}

const MARKS: [(Mark, &str); 4] = [
    (Mark::Issued, "issued"),
    (Mark::Arrived, "arrived"),
    (Mark::BlockFinished, "block finished"),
    (Mark::ClusterFinished, "cluster finished"),
];

/// One warp's pass through one span.
#[derive(Clone, Copy, Debug)]
pub struct Sample(RawSample);

impl Sample {
    /// The span's number.
    pub fn span(&self) -> usize {
        self.0.span as usize
    }

    /// The block's index in its grid, with x varying fastest.
    pub fn block(&self) -> u64 {
        self.0.block
    }

    /// The warp's index in its block.
    pub fn warp(&self) -> usize {
        self.0.warp as usize
    }

    /// The multiprocessor that it ran on.
    pub fn multiprocessor(&self) -> usize {
        self.0.sm as usize
    }

    /// The time up to a mark, less the probe's own cost, if the span made that mark.
    pub fn cycles(&self, mark: Mark) -> Option<Cycles> {
        Some(Cycles(self.0.cycles[mark as usize])).filter(|cycles| cycles.0 != u64::MAX)
    }

    /// When the span began and ended, counted from the earliest sample that was taken with it.
    ///
    /// All multiprocessors share this timer, so these do compare. It is coarse (32 ns on an H100),
    /// and the probe's own cost is in it.
    pub fn wall_time(&self) -> Range<Duration> {
        Duration::from_nanos(self.0.began_ns)..Duration::from_nanos(self.0.ended_ns)
    }
}

/// The samples of a [`Probe`](super::Probe), or some of them. It prints as a table.
#[derive(Clone, Debug)]
pub struct Samples {
    spans: Arc<[String]>,
    samples: Vec<Sample>,
    dropped: u64,
    migrated: u64,
}

impl Samples {
    pub(super) fn new(
        spans: &Arc<[String]>,
        all: &[RawSample],
        dropped: u64,
        migrated: u64,
    ) -> Self {
        let zero = all.iter().map(|record| record.began_ns).min().unwrap_or(0);
        let sample = |record: &RawSample| {
            Sample(RawSample {
                began_ns: record.began_ns - zero,
                ended_ns: record.ended_ns.saturating_sub(zero),
                ..*record
            })
        };
        Self {
            spans: spans.clone(),
            samples: all.iter().map(sample).collect(),
            dropped,
            migrated,
        }
    }

    /// The samples, in the order in which they were recorded.
    pub fn as_slice(&self) -> &[Sample] {
        &self.samples
    }

    /// How many samples, of any span, came after the probe was full.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// How many, of any span, were left out because the warp changed multiprocessor on the way.
    pub fn migrated(&self) -> u64 {
        self.migrated
    }

    /// Those of one span.
    ///
    /// # Errors
    /// The probe has no span of that name.
    pub fn span(&self, name: &str) -> Result<Self> {
        let Some(span) = self.spans.iter().position(|known| known == name) else {
            return Err(Error::invalid(format!(
                "the probe has no span {name:?}: choose one of {:?}",
                self.spans
            )));
        };
        let samples = self.samples.iter().filter(|sample| sample.span() == span);
        Ok(self.with(samples.copied().collect()))
    }

    /// Those of each block.
    pub fn by_block(&self) -> BTreeMap<u64, Self> {
        self.by(Sample::block)
    }

    /// Those of each multiprocessor.
    pub fn by_multiprocessor(&self) -> BTreeMap<usize, Self> {
        self.by(Sample::multiprocessor)
    }

    /// The times up to a mark, unless no sample has made it.
    pub fn cycles(&self, mark: Mark) -> Option<Distribution> {
        let mut sorted: Vec<_> = self.samples.iter().filter_map(|s| s.cycles(mark)).collect();
        sorted.sort_unstable();
        (!sorted.is_empty()).then_some(Distribution(sorted))
    }

    fn with(&self, samples: Vec<Sample>) -> Self {
        Self {
            spans: self.spans.clone(),
            samples,
            ..*self
        }
    }

    fn by<K: Ord>(&self, key: fn(&Sample) -> K) -> BTreeMap<K, Self> {
        let mut groups = BTreeMap::new();
        for sample in &self.samples {
            let group = groups.entry(key(sample));
            let group = group.or_insert_with(|| self.with(Vec::new()));
            group.samples.push(*sample);
        }
        groups
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = [
            "span",
            "cycles until",
            "samples",
            "min",
            "median",
            "p90",
            "max",
        ];
        let mut table = Table::new(&heading).text_columns(2);
        for (span, samples) in self.by(Sample::span) {
            let name = self.spans.get(span).cloned();
            let name = name.unwrap_or_else(|| format!("#{span}"));
            for (mark, until) in MARKS {
                let Some(times) = samples.cycles(mark) else {
                    continue;
                };
                let first = [name.clone(), until.into(), times.count().to_string()];
                let quantiles = [0.0, 0.5, 0.9, 1.0].map(|at| times.quantile(at).get().to_string());
                table.row(first.into_iter().chain(quantiles));
            }
        }
        match table.is_empty() {
            true => f.write_str(&heading.join("  "))?,
            false => f.write_str(format!("{table:#}").trim_end())?,
        }
        if self.dropped > 0 {
            let dropped = counted(self.dropped, "later sample");
            write!(f, "\n{dropped} did not fit: give the probe more room")?;
        }
        if self.migrated > 0 {
            let migrated = counted(self.migrated, "sample");
            write!(f, "\n{migrated} left out for a change of multiprocessor")?;
        }
        Ok(())
    }
}

/// The times of one or more samples up to one [`Mark`].
#[derive(Clone, Debug)]
pub struct Distribution(Vec<Cycles>);

impl Distribution {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The shortest time that at least this fraction of them do not exceed: 0 gives the least of
    /// all, and 1 the greatest.
    pub fn quantile(&self, fraction: f64) -> Cycles {
        let rank = (fraction * self.0.len() as f64).ceil() as usize;
        self.0[rank.clamp(1, self.0.len()) - 1]
    }

    /// The middle one.
    pub fn median(&self) -> Cycles {
        self.quantile(0.5)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Samples {
        let record = |n: u64| RawSample {
            began_ns: 5000 + n,
            ended_ns: 5100 + n,
            block: n % 2,
            span: (n / 10 * 7) as u32,
            sm: (n % 5) as u32,
            cycles: [u64::MAX, 100 - n, u64::MAX, u64::MAX],
            ..RawSample::zeroed()
        };
        let records: Vec<_> = (0..11).map(record).collect();
        Samples::new(&Arc::from(["lo\nad".to_owned()]), &records, 3, 0)
    }

    #[test]
    fn samples_are_grouped_by_span_block_and_multiprocessor() {
        let load = samples().span("lo\nad").unwrap();
        let times = load.cycles(Mark::Arrived).unwrap();
        let quantiles = [f64::NAN, 0.0, 0.5, 0.9, 1.0, 7.0].map(|q| times.quantile(q).get());
        assert_eq!(quantiles, [91, 91, 95, 99, 100, 100]);
        assert!(load.cycles(Mark::Issued).is_none());
        let median = |samples: &Samples| samples.cycles(Mark::Arrived).unwrap().median().get();
        assert_eq!(median(&load.by_block()[&1]), 95);
        assert_eq!(median(&load.by_multiprocessor()[&4]), 91);
        let second = load.as_slice()[1].wall_time();
        assert_eq!((second.start.as_nanos(), second.end.as_nanos()), (1, 101));
        assert!(load.span("store").is_err());
    }

    #[test]
    fn the_table_shows_unnamed_spans_and_what_was_dropped() {
        insta::assert_snapshot!(samples(), @r"
        span    cycles until  samples  min  median  p90  max
        lo\nad  arrived            10   91      95   99  100
        #7      arrived             1   90      90   90   90
        3 later samples did not fit: give the probe more room
        ");
    }
}
