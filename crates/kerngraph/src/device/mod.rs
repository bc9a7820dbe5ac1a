//! Devices, and what lives on them.

pub mod buffer;
pub mod builtins;
mod foreign;
mod fused;
pub mod kernel;
pub mod memory;
pub mod module;
mod overlap;
pub mod recover;
pub mod residency;
pub mod source;
mod staging;
mod steering;
pub mod stream;
pub mod twin;
pub mod usage;
pub mod variants;

use std::sync::{Arc, OnceLock};

use kerngraph_driver::{self as driver, Context, Driver, Version};
use kerngraph_plan::Target;
use kerngraph_plan::describe::fresh_id;
use kerngraph_plan::fusion::OwnKernels;

use self::builtins::Builtins;
use crate::error::{Error, MapDriverError, Result};
use crate::timing::calibration::Calibration;

/// The text of `<kerngraph/probe.cuh>`, which any source that is compiled may include.
pub(crate) const PROBE_HEADER: &str = include_str!("../../include/kerngraph/probe.cuh");
/// The environment variable that caps the driver's version.
const DRIVER_CAP: &str = "KERNGRAPH_DRIVER_CAP";
/// The CUDA version that a reference device plans for, unless it is capped.
const REFERENCE_DRIVER: (u32, u32) = (13, 0);
/// Marks a GPU's identity, so that it differs from every reference device's.
const GPU: u64 = 1 << 63;

/// A GPU, or the reference device that stands in for one. Clones are the same device.
#[derive(Clone, Debug)]
pub struct Device(pub(crate) Arc<DeviceInner>);

#[derive(Debug)]
pub(crate) struct DeviceInner {
    pub target: Target,
    /// `None` for the reference device.
    pub gpu: Option<Arc<Gpu>>,
    pub seed: u64,
    pub calibration: Calibration,
    staging: staging::StagingPool,
    own_kernels: OnceLock<Arc<OwnKernels>>,
    steering_kernels: OnceLock<steering::Loaded>,
}

#[derive(Debug)]
pub(crate) struct Gpu {
    pub context: Context,
    /// For blocking transfers. Nothing on it ever waits for other work.
    pub transfers: driver::Stream,
    pub builtins: Builtins,
    recovered: recover::Recovered,
}

/// Which device to open, and how.
///
/// ```
/// # use kerngraph::*;
/// let old = DeviceOptions::reference().driver_cap(11, 4).seed(7).open()?;
/// assert_eq!(old.driver_version(), (11, 4));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DeviceOptions {
    ordinal: Option<usize>,
    cap: Option<Version>,
    seed: u64,
}

impl DeviceOptions {
    /// The GPU with this number.
    pub fn cuda(ordinal: usize) -> Self {
        Self {
            ordinal: Some(ordinal),
            ..Self::reference()
        }
    }

    /// A new [reference device](Device::reference).
    pub fn reference() -> Self {
        Self {
            ordinal: None,
            cap: None,
            seed: 0,
        }
    }

    /// Uses the driver as if it were no newer than this CUDA version, which is 11.4 or later: no
    /// later entry point is resolved or called. For a GPU, `KERNGRAPH_DRIVER_CAP=12.2` does the same,
    /// and the lower cap holds.
    pub fn driver_cap(mut self, major: u32, minor: u32) -> Self {
        self.cap = Some(Version::new(major, minor));
        self
    }

    /// Seeds the order in which a reference device runs steps that no edge orders.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Opens the device.
    ///
    /// # Errors
    /// As for [`Device::cuda`], or the cap is not a version from 11.4 on.
    pub fn open(&self) -> Result<Device> {
        if let Some(cap) = self.cap.filter(|&cap| cap < Version::MINIMUM) {
            return Err(Error::invalid(format!(
                "the driver cannot be capped at {cap}: choose {} or later",
                Version::MINIMUM
            )));
        }
        let Some(ordinal) = self.ordinal else {
            return Ok(self.open_reference());
        };
        let named = std::env::var_os(DRIVER_CAP).filter(|text| !text.is_empty());
        let named = named.map(|text| text.to_string_lossy().parse()).transpose();
        let named = named
            .map_err(|error: driver::Error| Error::invalid(format!("{DRIVER_CAP}: {error}")))?;
        let driver = Driver::load(self.cap.into_iter().chain(named).min()).driver_err()?;
        let context = Context::new(&driver, ordinal).driver_err()?;
        let limits = context.properties();
        let target = Target {
            device: GPU | ordinal as u64,
            name: context.name().into(),
            driver: driver.version().into(),
            compute: limits.compute_capability,
            multiprocessors: limits.sm_count,
            threads_per_multiprocessor: limits.max_threads_per_sm,
            threads_per_block: limits.max_threads_per_block,
            block: limits.max_block,
            grid: limits.max_grid,
            shared_bytes: limits.shared_per_block_opt_in,
            cooperative: limits.cooperative,
            has_watchdog: limits.has_watchdog,
        };
        let transfers = driver::Stream::new(&context).driver_err()?;
        Ok(self.device(
            target,
            Some(Gpu {
                context,
                transfers,
                builtins: Builtins::default(),
                recovered: recover::Recovered::default(),
            }),
        ))
    }

    fn open_reference(&self) -> Device {
        let driver = self
            .cap
            .map_or(REFERENCE_DRIVER, |cap| REFERENCE_DRIVER.min(cap.into()));
        self.device(
            Target {
                name: "the reference executor".into(),
                ..Target::h100(fresh_id(), driver)
            },
            None,
        )
    }

    fn device(&self, target: Target, gpu: Option<Gpu>) -> Device {
        Device(Arc::new(DeviceInner {
            target,
            gpu: gpu.map(Arc::new),
            seed: self.seed,
            calibration: Calibration::default(),
            staging: staging::StagingPool::default(),
            own_kernels: OnceLock::new(),
            steering_kernels: OnceLock::new(),
        }))
    }
}

impl Device {
    /// The GPU with this number, in its primary context: the one that the CUDA runtime and its
    /// libraries use, so memory and streams can be shared with them.
    ///
    /// The driver is `libcuda.so.1`, or the file that `KERNGRAPH_LIBCUDA` names.
    ///
    /// # Errors
    /// [`NoDriver`](crate::ErrorKind::NoDriver) or [`NoDevice`](crate::ErrorKind::NoDevice). It never
    /// falls back to the reference device.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        DeviceOptions::cuda(ordinal).open()
    }

    /// A new device that runs plans on the CPU, for tests where there is no GPU.
    ///
    /// Graphs are checked and planned as for an H100 with CUDA 13.0. Kernels run as their
    /// [twins](crate::Kernel::with_twin). Steps that no edge orders run in a random order, and temporaries
    /// start as garbage, so a result that depends on either shows. A buffer has at most 4 GiB.
    pub fn reference() -> Self {
        DeviceOptions::reference().open_reference()
    }

    /// The GPU's product name, or "the reference executor".
    pub fn name(&self) -> &str {
        &self.0.target.name
    }

    /// Whether it is a [reference device](Self::reference).
    pub fn is_reference(&self) -> bool {
        self.0.gpu.is_none()
    }

    /// The CUDA version of the driver, or its [cap](DeviceOptions::driver_cap): major and minor.
    pub fn driver_version(&self) -> (u32, u32) {
        self.0.target.driver
    }

    /// The GPU's compute capability: major and minor.
    pub fn compute_capability(&self) -> (u32, u32) {
        self.0.target.compute
    }

    /// The number of its multiprocessors.
    pub fn multiprocessors(&self) -> usize {
        self.0.target.multiprocessors as usize
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.target.device
    }

    /// The GPU's context, which is needed to do `what`.
    pub(crate) fn context(&self, what: &str) -> Result<&Context> {
        let refusal = || Error::invalid(format!("the reference device cannot {what}: use a GPU"));
        self.gpu().map(|gpu| &gpu.context).ok_or_else(refusal)
    }

    pub(crate) fn gpu(&self) -> Option<&Gpu> {
        self.0.gpu.as_deref()
    }
}
