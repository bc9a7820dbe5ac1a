//! Kernels that have real PTX, and what the runtime would tell the planner to fuse and to lift them.

use std::sync::Arc;

use kerngraph_plan::Layout;
use kerngraph_plan::fusion::{FusedCode, InputValues, OwnKernels};
use kerngraph_plan::kernel_ptx::KernelPtx;
use kerngraph_plan::lift::{RecordedLaunch, RecordedLaunches};
use kerngraph_plan::native::{NativeGraph, NativeNode, NativeWork};
use kerngraph_plan::program::{ARENA, RootKind, Span};
use kerngraph_plan::reason::{NoVariant, NotFused};
use kerngraph_plan::step::LibraryStep;
use kerngraph_plan::target::{Kernel, KernelFacts};
use kerngraph_ptx::Generator;
use kerngraph_ptx::fuse::{CannotFuse, FUSED_SYMBOL};

use crate::case::TestKernel;

const OWN_KERNELS: &str = include_str!("../../../kerngraph/src/device/builtins/fusable.ptx");

/// The facts of the kernel with this symbol in a module.
pub fn facts(text: &str, symbol: &str) -> KernelFacts {
    let generator = Arc::new(Generator::new(text, true).unwrap());
    let mut entries = generator.module().entries().iter();
    let entry = entries.position(|it| it.name == symbol).expect(symbol);
    KernelFacts {
        max_threads: 1024,
        variant: Ok(()),
        ptx: Some(Arc::new(KernelPtx::new(generator, entry, Arc::default()))),
        ..KernelFacts::new(symbol, 0)
    }
}

/// A kernel of `kernels.ptx`.
pub fn kernel(name: &str) -> Arc<dyn Kernel> {
    TestKernel::with_facts(facts(include_str!("kernels.ptx"), name))
}

pub fn own_kernels() -> Arc<OwnKernels> {
    let kernel = |name: &str, element_bytes: Option<u8>| {
        let number = element_bytes.map_or(String::new(), |it| it.to_string());
        TestKernel::with_facts(KernelFacts {
            name: name.into(),
            element_bytes,
            ..facts(OWN_KERNELS, &format!("kg_{name}{number}"))
        })
    };
    Arc::new(OwnKernels {
        copies: [1, 2, 4, 8, 16].map(|it| kernel("copy", Some(it))),
        fills: [1, 2, 4, 8].map(|it| kernel("fill", Some(it))),
        add_work: kernel("add_work", None),
    })
}

pub fn compile(code: &FusedCode) -> Result<Arc<dyn Kernel>, NotFused> {
    let ptx = code.members.iter().flat_map(|it| &it.0.facts().ptx);
    let members = Vec::from_iter(ptx.map(|it| it.member()));
    let text = code.kernel.text::<CannotFuse>(&members, |_, _| Ok(0));
    let text = text.map_err(|why| NotFused::NotCompiled(why.to_string().into()))?;
    Ok(TestKernel::with_facts(facts(&text, FUSED_SYMBOL)))
}

/// The first values of the parameters, and addresses for all memory from `start` on. Also returns
/// where that memory ends.
pub fn inputs(layout: &Layout, start: u64) -> (InputValues, u64) {
    let (mut addresses, mut end) = (Vec::new(), start);
    for root in &layout.roots {
        addresses.push(end);
        if !matches!(root.kind, RootKind::Token) {
            end += root.bytes.next_multiple_of(256) + 256;
        }
    }
    for (id, root) in layout.roots.iter_enumerated() {
        if let RootKind::Temp { offset } = root.kind {
            addresses[id.index()] = addresses[ARENA.index()] + offset;
        }
    }
    let values = layout.params.iter().map(|it| it.0.initial.unwrap());
    let inputs = InputValues {
        values: values.collect(),
        addresses,
        ..InputValues::default()
    };
    (inputs, end)
}

pub fn addresses(inputs: &InputValues, span: &Span) -> std::ops::Range<u64> {
    let (start, range) = (
        inputs.addresses[span.root.index()],
        span.range(&inputs.values),
    );
    start + range.start..start + range.end
}

/// The launches of a capture, if it has a kernel with PTX. An argument of one byte stands for the
/// address of the step's argument at that position.
pub fn recorded_launches(
    graph: &NativeGraph,
    step: &LibraryStep<Span>,
    inputs: &InputValues,
    find: impl Fn(&str) -> Option<Arc<dyn Kernel>>,
) -> Option<RecordedLaunches> {
    let argument = |bytes: &[u8]| match *bytes {
        [position] => {
            let span = &step.args[usize::from(position)].accesses()[0].at;
            addresses(inputs, span).start.to_le_bytes().into()
        }
        _ => Box::from(bytes),
    };
    let launch = |node: &NativeNode| {
        let NativeWork::Kernel(node) = &node.work else {
            return None;
        };
        let arguments = node.arguments.iter().flat_map(|it| it.iter());
        Some(RecordedLaunch {
            kernel: find(node.symbol.as_deref()?).filter(|it| it.facts().ptx.is_some())?,
            shape: node.shape.clone(),
            arguments: arguments.map(&argument).collect(),
        })
    };
    let launches = graph
        .nodes
        .iter()
        .map(|it| launch(it).ok_or(NoVariant::NoPtx));
    let launches: RecordedLaunches = Arc::new(launches.collect());
    launches.iter().any(Result::is_ok).then_some(launches)
}
