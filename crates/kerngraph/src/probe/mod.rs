//! Cycle counts from inside kernels. [`Device::probe`] makes a [`Probe`], which gives [`Samples`].

mod samples;

use std::sync::Arc;

use samples::RawSample;
pub use samples::{Cycles, Distribution, Mark, Sample, Samples};

use crate::error::{Error, Result};
use crate::sealed::Sealed;
use crate::{Arg, Buffer, Device, update};

/// The words before the samples: how many were taken, the capacity, and how many spans migrated.
const HEADER_WORDS: usize = 4;
const RECORD_WORDS: usize = size_of::<RawSample>() / 8;
const MOST_SAMPLES: usize = 1 << 26;

/// Device memory that collects the spans which kernels time with `<kerngraph/probe.cuh>`.
///
/// Pass `&probe` for a parameter of type `kerngraph::Probe`. Each warp adds a sample each time it
/// ends a span, over any number of launches and loop trips, until [`take`](Self::take).
///
/// ```no_run
/// # use kerngraph::*;
/// let device = Device::cuda(0)?;
/// let source = r#"
///     #include <kerngraph/probe.cuh>
///     __global__ void load(const float* x, kerngraph::Probe probe) {
///         const float* mine = x + threadIdx.x;
///         kerngraph::Span span(probe, 0, mine);
///         span.arrived(*mine);
///     }"#;
/// let load = device.compile(source)?.kernel("load")?;
/// let (x, probe) = (device.zeros::<f32>(64)?, device.probe(&["load"], 1000)?);
/// // SAFETY: 64 threads read one float each.
/// unsafe { device.launch(&device.stream()?, &load, Shape::blocks(1, 64), (read(&x), &probe)) }?;
/// println!("{}", probe.take()?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Probe {
    words: Buffer<u64>,
    spans: Arc<[String]>,
    capacity: usize,
}

impl Device {
    /// A probe with room for `capacity` samples of 72 bytes. A kernel's span number is an index into
    /// `spans`.
    ///
    /// # Errors
    /// Two spans have one name, or the capacity is over 2²⁶.
    pub fn probe(&self, spans: &[&str], capacity: usize) -> Result<Probe> {
        if capacity > MOST_SAMPLES {
            return Err(Error::invalid(format!(
                "a probe cannot hold {capacity} samples: the limit is {MOST_SAMPLES}, so take them more often"
            )));
        }
        let mut seen = std::collections::HashSet::new();
        if let Some(name) = spans.iter().find(|&name| !seen.insert(name)) {
            return Err(Error::invalid(format!(
                "two spans are named {name:?}: give each a name of its own"
            )));
        }
        let words = self.zeros(HEADER_WORDS + capacity * RECORD_WORDS)?;
        let probe = Probe {
            words: words.named("probe"),
            spans: spans.iter().map(|&name| name.into()).collect(),
            capacity,
        };
        probe.clear().map(|()| probe)
    }
}

impl Probe {
    /// The text of `<kerngraph/probe.cuh>`, for a build with nvcc. [`Device::compile`] has it already.
    pub const HEADER: &str = crate::device::PROBE_HEADER;

    /// Waits for the work that uses the probe, and returns its samples, which leaves it empty.
    /// Samples of work that another thread queues during the call may be lost.
    pub fn take(&self) -> Result<Samples> {
        let header = self.words.download_range(0..HEADER_WORDS)?;
        let (taken, migrated) = (header[0], header[2]);
        let kept = taken.min(self.capacity as u64);
        let end = HEADER_WORDS + kept as usize * RECORD_WORDS;
        let words = self.words.download_range(HEADER_WORDS..end)?;
        self.clear()?;
        let records = bytemuck::cast_slice(&words);
        Ok(Samples::new(&self.spans, records, taken - kept, migrated))
    }

    fn clear(&self) -> Result<()> {
        self.words.upload_at(0, &[0, self.capacity as u64, 0, 0])
    }
}

impl Sealed for &Probe {}

impl From<&Probe> for Arg {
    fn from(probe: &Probe) -> Self {
        update(&probe.words).into()
    }
}
