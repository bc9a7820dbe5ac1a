//! The kernels and the library work that the tests share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use cudarc::driver::{result, sys};
use kerngraph::*;
use kerngraph_driver::{Nvrtc, Program};

/// Compiled once, since the tests load it thousands of times.
pub static PTX: LazyLock<String> = LazyLock::new(|| {
    let program = Program {
        source: include_str!("kernels.cu"),
        file_name: "kernels.cu",
        options: &["-arch=compute_75".into()],
        ..Program::default()
    };
    Nvrtc::find(None).unwrap().compile(&program).unwrap().ptx
});

/// The kernel `add`, and steps made of it.
#[derive(Clone)]
pub struct Adder(pub Kernel);

impl Adder {
    pub fn load(device: &Device) -> kerngraph::Result<Self> {
        let kernel = device.load(&*PTX)?.kernel("add")?;
        Ok(Self(kernel.with_twin(|k| {
            let amount = k.value::<u32>(2)?;
            let sums = k
                .read::<u32>(0)?
                .into_iter()
                .map(|x| x.wrapping_add(amount));
            k.write(0, &Vec::from_iter(sums))
        })))
    }

    pub fn add(&self, g: &mut Graph, x: &View<u32>, amount: impl Into<Operand<u32>>) {
        let args = (update(x), x.size().to::<u32>(), amount.into());
        // SAFETY: it touches the declared elements.
        unsafe { g.launch(&self.0, Shape::linear(x.size()), args) };
    }

    /// A loop whose trips the device counts.
    pub fn count(
        &self,
        g: &mut Graph,
        trips: impl Into<Operand<u32>>,
        body: impl FnOnce(&mut Graph, &View<u32>),
    ) {
        let count = g.temp::<u32>("count", 1);
        g.fill(&count, 0);
        g.while_(count.lt(trips), |g| {
            body(g, &count);
            self.add(g, &count, 1);
        });
    }
}

/// A library step that copies by way of memory from `cuMemAllocAsync`. The mock's does nothing.
/// Each capture leaves that memory's address in the result.
pub fn relay(
    g: &mut Graph,
    device: &Device,
    options: CaptureOptions,
    [to, from]: [&View<u32>; 2],
) -> Arc<AtomicU64> {
    let address = Arc::new(AtomicU64::new(0));
    let told = address.clone();
    let (on_host, mock) = (device.is_reference(), device.name().is_empty());
    let enqueue = move |stream: &Stream, (to, from): (*mut [u32], *const [u32])| -> Result<()> {
        let (stream, bytes) = (stream.raw().cast(), 4 * to.len());
        let (to, from) = (to.cast::<u8>(), from.cast::<u8>());
        // SAFETY: the ranges have one length, and the scratch memory is used between its two calls.
        unsafe {
            if on_host {
                to.copy_from(from, bytes);
            } else if !mock {
                let scratch = result::malloc_async(stream, bytes)?;
                told.store(scratch, Ordering::Relaxed);
                sys::cuMemcpyAsync(scratch, from as u64, bytes, stream).result()?;
                sys::cuMemcpyAsync(to as u64, scratch, bytes, stream).result()?;
                result::free_async(scratch, stream)?;
            }
        }
        Ok(())
    };
    // SAFETY: it touches the two declared ranges, and memory of its own.
    unsafe { g.capture_with("relay", options, (write(to), read(from)), enqueue) };
    address
}

/// The bytes that this process holds for the allocation nodes of its graphs.
pub fn graph_memory() -> Result<u64> {
    let which = sys::CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT;
    let mut bytes = 0;
    // SAFETY: the attribute has 64 bits, and trimming gives back only what no graph is using.
    unsafe {
        sys::cuDeviceGraphMemTrim(0).result()?;
        sys::cuDeviceGetGraphMemAttribute(0, which, (&raw mut bytes).cast()).result()?;
    }
    Ok(bytes)
}
