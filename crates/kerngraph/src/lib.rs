//! A compiler and runtime for CUDA graphs.
//!
//! You write steps in order and say what each reads and writes. kerngraph derives the edges, packs
//! the temporaries, and turns loops and branches into the fastest form that the driver can hold.
//! **A graph means its steps, run in the order written**, on every driver from CUDA 11.4.
//!
//! ```
//! use kerngraph::{Device, Graph, Loop, Shape, update};
//!
//! # fn main() -> kerngraph::Result<()> {
//! // With a GPU: `Device::cuda(0)?`, and `device.compile(source)?.kernel("halve")?`.
//! let device = Device::reference();
//! let halve = device.twin_kernel("halve", |k| k.write(0, &[k.read::<f32>(0)?[0] / 2.0]))?;
//! let x = device.upload(&[100.0_f32])?;
//! let trips = device.zeros::<u64>(1)?;
//!
//! let mut g = Graph::new("shrink");
//! let tolerance = g.param("tolerance", 1.0_f32);
//! g.repeat(Loop::while_(x.gt(tolerance)).count_into(&trips), |g| {
//!     // SAFETY: the kernel touches one float, which is all of `x`.
//!     unsafe { g.launch(&halve, Shape::single(), update(&x)) };
//! });
//!
//! let mut shrink = g.compile(&device)?;
//! shrink.set(tolerance, 10.0)?;
//! shrink.run()?;
//! assert_eq!((x.download()?[0], trips.download()?[0]), (6.25, 4));
//! # Ok(()) }
//! ```
//!
//! | to | start at |
//! |---|---|
//! | get memory and kernels | [`Device`], [`Buffer`], [`Module`] |
//! | describe work | [`Graph`], [`View`], [`Arg`], [`Shape`] |
//! | loop and branch | [`Loop`], [`Condition`], [`Selector`] |
//! | nest cuBLAS or any other library | [`Graph::capture`], [`Device::import`], [`Executable::export`] |
//! | change it between runs | [`Param`], [`Size`], [`Slot`] |
//! | run it, or stop it | [`Executable`], [`Run`], [`Canceller`] |
//! | launch one kernel, size clusters, count cycles | [`Device::launch`], [`Device::residency`], [`probe`] |
//! | time it, or see where its time goes | [`Graph::timed`], [`Timings`], [`Profile`], [`Executable::benchmark`] |
//! | find the step that faults | [`Options::locate_faults`], [`Options::check_writes`] |
//! | test with no GPU | [`Device::reference`], [`Twin`] |

mod args;
mod builder;
mod device;
mod element;
mod error;
mod exec;
#[cfg(feature = "cudarc")]
pub mod interop;
mod library;
mod lock_order;
mod optimize;
pub mod probe;
mod timing;

pub use args::host::{HostArgs, HostResult};
pub use args::kernel::{Arg, Args, Placed};
pub use args::param::{Binding, Operand, Param, Size};
pub use args::view::{Access, AsView, Read, Slot, Token, View, Write, read, update, write};
pub use builder::condition::{Comparand, Condition, Selector};
pub use builder::graph::{Graph, Step};
pub use builder::regions::Region;
pub use builder::repeat::Loop;
pub use builder::shape::{DeviceSize, Extent, Shape};
pub use device::buffer::{Buffer, Download};
pub use device::kernel::Kernel;
pub use device::module::Module;
pub use device::residency::Residency;
pub use device::source::Source;
pub use device::stream::Stream;
pub use device::twin::Twin;
pub use device::{Device, DeviceOptions};
pub use element::{Element, Integer, Scalar};
pub use error::{Error, ErrorKind, Mistake, Result};
pub use exec::decision::Decision;
pub use exec::executable::{Executable, Plan};
pub use exec::export::Exported;
pub use exec::options::{Optimization, Options};
pub use exec::run::{Canceller, Run};
#[doc(no_inline)]
pub use half::{bf16, f16};
pub use library::communicator::Communicator;
pub use library::import::Imported;
pub use library::options::{CaptureOptions, Pageable};
pub use optimize::ConditionalNode;
pub use timing::benchmark::{Benchmark, BenchmarkOptions};
pub use timing::profile::{Costs, Profile, StepProfile};
pub use timing::statistics::Statistics;
pub use timing::timings::Timings;

/// Keeps other crates from implementing a trait, so that it can grow.
mod sealed {
    pub trait Sealed {}
}
