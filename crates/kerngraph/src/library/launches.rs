//! Finds, for each node of a capture, a launch that does the same with a kernel whose PTX we hold.

use std::collections::HashMap;
use std::sync::Arc;

use kerngraph_driver::Function;
use kerngraph_plan::lift::{RecordedLaunch, RecordedLaunches};
use kerngraph_plan::native::{
    KernelAttributes, NativeCopy, NativeGraph, NativeKernel, NativeNode, NativeWork,
};
use kerngraph_plan::reason::NoVariant;
use kerngraph_plan::step::Shape;

use crate::Device;
use crate::device::kernel::Code;
use crate::device::recover::{PtxFinder, Recovery};
use crate::error::Result;

/// A longer copy or fill is done in the widest elements. A shorter one has those of most arrays, so
/// that it can be fused with kernels on them.
const SHORT_BYTES: u64 = 1 << 20;
const BLOCK: u64 = 256;

type LiftedNode = Result<RecordedLaunch, NoVariant>;

/// `graph` describes a live graph of this device's. With `may_be_skipped`, it may be in a loop or a branch.
pub(crate) fn recorded_launches(
    device: &Device,
    recovery: &mut Recovery<'_>,
    graph: &NativeGraph,
    finder: Option<&PtxFinder>,
    may_be_skipped: bool,
) -> Result<RecordedLaunches> {
    let context = device.context("read a capture")?;
    let mut kernels = HashMap::<usize, Result<Arc<Code>, NoVariant>>::new();
    for node in &graph.nodes {
        if let NativeWork::Kernel(kernel) = &node.work
            && !kernels.contains_key(&kernel.function)
        {
            let raw = std::ptr::with_exposed_provenance_mut(kernel.function);
            // SAFETY: whoever added the step vouched that its kernels stay loaded while it is used.
            let function = unsafe { Function::borrow(context, raw) };
            let symbol = kernel.symbol.as_deref();
            let given =
                (finder.zip(symbol)).and_then(|(find, symbol)| find(kernel.function, symbol));
            kernels.insert(
                kernel.function,
                recovery.kernel(&function, symbol, given.as_deref())?,
            );
        }
    }
    // Among kernels that stay as they are, a kernel for a copy or a fill gains only in that the device
    // can skip it.
    let lifts_transfers =
        may_be_skipped || kernels.is_empty() || kernels.values().any(Result::is_ok);
    let launch = |work: &NativeWork| match work {
        NativeWork::Kernel(kernel) => Ok(of_kernel(kernel, &kernels[&kernel.function])),
        _ if lifts_transfers => of_transfer(device, work),
        _ => Ok(Err(NoVariant::NotAKernel)),
    };
    let launches = graph.nodes.iter().map(|node| launch(&node.work));
    launches.collect::<Result<_>>().map(Arc::new)
}

/// The launches of a graph that has the structure of the one whose launches are `earlier`.
pub(crate) fn launches_like(
    device: &Device,
    graph: &NativeGraph,
    earlier: &RecordedLaunches,
) -> Result<RecordedLaunches> {
    let launch = |(node, earlier): (&NativeNode, &LiftedNode)| match (&node.work, earlier) {
        (_, Err(why)) => Ok(Err(why.clone())),
        (NativeWork::Kernel(kernel), Ok(earlier)) => {
            let arguments = kernel.arguments.clone().ok_or(NoVariant::CannotIdentify);
            Ok(arguments.map(|arguments| RecordedLaunch {
                kernel: earlier.kernel.clone(),
                shape: kernel.shape.clone(),
                arguments,
            }))
        }
        (work, Ok(_)) => of_transfer(device, work),
    };
    let mut launches = Vec::with_capacity(graph.nodes.len());
    for pair in graph.nodes.iter().zip(earlier.iter()) {
        launches.push(launch(pair)?);
    }
    Ok(Arc::new(launches.into()))
}

fn of_kernel(node: &NativeKernel, code: &Result<Arc<Code>, NoVariant>) -> LiftedNode {
    let (code, shape) = (code.clone()?, node.shape.clone());
    let is_plain = node.attributes == Some(KernelAttributes::default())
        && shape.cluster.or(code.facts.required_cluster).is_none()
        && !shape.cooperative;
    code.facts.variant.clone()?;
    match (&node.arguments, is_plain) {
        (Some(arguments), true) => Ok(RecordedLaunch {
            kernel: code,
            shape,
            arguments: arguments.clone(),
        }),
        (None, _) => Err(NoVariant::CannotIdentify),
        (_, false) => Err(NoVariant::LaunchAttributes),
    }
}

fn of_transfer(device: &Device, work: &NativeWork) -> Result<LiftedNode> {
    let (to, from, pattern, bytes) = match *work {
        NativeWork::Copy(NativeCopy {
            on_device: Some([to, from]),
            bytes,
            ..
        }) => (to, from, None, bytes),
        NativeWork::Fill {
            address,
            bytes,
            pattern: pattern @ Some(_),
        } => (address, 0, pattern, bytes),
        _ => return Ok(Err(NoVariant::NotAKernel)),
    };
    let widest = match (bytes > SHORT_BYTES, pattern) {
        (false, _) => 4,
        (true, Some(_)) => 8,
        (true, None) => 16,
    };
    // A fill's address and length are multiples of its element, so the width is no less than that.
    let level = (to | from | bytes | widest).trailing_zeros() as usize;
    if bytes > SHORT_BYTES && 1 << level < widest {
        return Ok(Err(NoVariant::NotAKernel));
    }
    let own = device.own_kernels()?;
    let (kernel, input): (_, Vec<u8>) = match pattern {
        Some(word) => (
            &own.fills[level],
            word.to_le_bytes().repeat(2)[..1 << level].into(),
        ),
        None => (&own.copies[level], from.to_le_bytes().into()),
    };
    let elements = (bytes >> level).max(1);
    let blocks = (elements.div_ceil(BLOCK)).min(8 * device.multiprocessors() as u64);
    Ok(Ok(RecordedLaunch {
        kernel: kernel.clone(),
        shape: Shape {
            grid: [blocks as u32, 1, 1],
            block: [elements.min(BLOCK) as u32, 1, 1],
            shared_bytes: 0,
            cluster: None,
            cooperative: false,
        },
        arguments: [&to.to_le_bytes()[..], &input, &bytes.to_le_bytes()]
            .into_iter()
            .collect(),
    }))
}
