//! `cold-start`: from the source of many template kernels to the first result of one of them.
//!
//! Each sample has a new constant in every kernel, so that no cache of any compiler has its code.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use kerngraph::{Graph, Shape, Source, write};
use kerngraph_driver::{
    self as driver, Context, DeviceMemory, Driver, KernelLaunch, Nvrtc, Program,
};

use super::Outcome;
use crate::measure::{Times, alternate_warm, time};
use crate::setup::{Bench, Ours, THREADS};

/// A sample of each side takes seconds.
const SAMPLES: usize = 3;
const BLOCKS: usize = 16;
const LEN: usize = 4 * BLOCKS * THREADS;

const TEMPLATE: &str = "
template <unsigned N> __global__ void mix(unsigned* y, unsigned n) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    unsigned value = i;
#pragma unroll
    for (unsigned round = 0; round < 4 + N % 8; round++) value = (value ^ value >> 7) * (2 * N + 3) + SALT;
    y[i] = value;
  }
}";

/// One sample's program.
struct Sample {
    salt: u32,
    text: String,
    /// The instances to compile. The middle one runs.
    names: Vec<String>,
}

impl Sample {
    fn new(instances: u32) -> Self {
        let salt = fastrand::u32(..);
        Self {
            salt,
            text: format!("#define SALT {salt}u{TEMPLATE}"),
            names: (0..instances).map(|n| format!("mix<{n}>")).collect(),
        }
    }

    fn used(&self) -> usize {
        self.names.len() / 2
    }

    fn expected(&self) -> Vec<u32> {
        let n = self.used() as u32;
        let round = |value: u32, _| {
            (value ^ value >> 7)
                .wrapping_mul(2 * n + 3)
                .wrapping_add(self.salt)
        };
        (0..LEN as u32)
            .map(|i| (0..4 + n % 8).fold(i, round))
            .collect()
    }

    fn check(&self, found: &[u32]) -> Result<()> {
        ensure!(
            found == self.expected(),
            "wrong result of {}",
            self.names[self.used()]
        );
        Ok(())
    }

    /// The cubin of all instances, and the symbol of the one that runs.
    fn cubin(&self, nvrtc: &Nvrtc, (major, minor): (u32, u32)) -> Result<(Vec<u8>, String)> {
        let mut compiled = nvrtc.compile(&Program {
            source: &self.text,
            file_name: "mix.cu",
            options: &[format!("-arch=sm_{major}{minor}")],
            name_expressions: &self.names,
            ..Program::default()
        })?;
        let cubin = compiled.cubin.context("NVRTC made no cubin")?;
        Ok((cubin, compiled.lowered_names.swap_remove(self.used())))
    }

    fn source(&self) -> Source {
        let instantiate = |source: Source, name: &String| source.instantiate(name);
        self.names.iter().fold(Source::new(&self.text), instantiate)
    }
}

/// NVRTC to a cubin, load, launch, and copy back, as direct calls to NVRTC and the driver.
fn by_hand(context: &Context, sample: &Sample) -> Result<f64> {
    let nvrtc = Nvrtc::find(Some(context.driver().real_version()))?;
    let (stream, y) = (
        driver::Stream::new(context)?,
        DeviceMemory::new(context, 4 * LEN)?,
    );
    let (mut found, mut address, mut n) = (vec![0_u32; LEN], y.address(), LEN as u32);
    let _current = context.enter()?;
    let (time, _module) = time(|| {
        let (cubin, symbol) = sample.cubin(&nvrtc, context.properties().compute_capability)?;
        let module = driver::Module::from_binary(context, &cubin)?;
        let launch = KernelLaunch {
            function: &module
                .function(&symbol)?
                .context("the cubin lacks the kernel")?,
            grid: [BLOCKS as u32, 1, 1],
            block: [THREADS as u32, 1, 1],
            shared_bytes: 0,
            cluster: None,
            cooperative: false,
            params: &[(&raw mut address).cast(), (&raw mut n).cast()],
        };
        // SAFETY: the kernel writes the `n` elements of `y`. `found` is as long, and all of them live
        // until the wait below.
        unsafe {
            stream.launch(&launch)?;
            stream.copy(
                found.as_mut_ptr().expose_provenance() as u64,
                y.address(),
                4 * LEN,
            )?;
        }
        stream.synchronize()?;
        Ok(module)
    })?;
    sample.check(&found).map(|()| time)
}

/// Compile the source, compile a graph of one launch, run it, and download.
fn with_kerngraph(ours: &Ours, sample: &Sample) -> Result<f64> {
    let y = ours.device.zeros::<u32>(LEN)?;
    let (time, (found, _module, _executable)) = time(|| {
        let module = ours.device.compile(sample.source())?;
        let (kernel, mut g) = (
            module.kernel(&sample.names[sample.used()])?,
            Graph::new("cold start"),
        );
        // SAFETY: the kernel writes the elements of `y`.
        unsafe {
            g.launch(
                &kernel,
                Shape::blocks(BLOCKS, THREADS),
                (write(&y), LEN as u32),
            )
        };
        let mut executable = ours.compile(&g)?;
        executable.run()?;
        Ok((y.download()?, module, executable))
    })?;
    sample.check(&found).map(|()| time)
}

pub fn first_result(bench: &Bench, instances: u32) -> Result<Outcome> {
    let context = Context::new(&Driver::load(None)?, 0)?;
    let measure = |samples, instances| -> Result<Times> {
        let baseline = || by_hand(&context, &Sample::new(instances));
        let ours = || with_kerngraph(&bench.ours, &Sample::new(instances));
        alternate_warm(samples, Duration::ZERO, baseline, ours)
    };
    // Neither side should pay for loading the compilers.
    measure(1, 1)?;
    measure(SAMPLES, instances).map(Outcome::Times)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_sides_compile_the_source_and_no_two_samples_share_their_code() {
        let (nvrtc, samples) = (Nvrtc::find(None).unwrap(), [Sample::new(3), Sample::new(3)]);
        let [one, other] = samples
            .each_ref()
            .map(|it| it.cubin(&nvrtc, (9, 0)).unwrap());
        assert!(one.0 != other.0 && one.1 == "_Z3mixILj1EEvPjj", "{}", one.1);
        assert!(samples[0].check(&samples[1].expected()).is_err());

        let module = kerngraph::Device::reference().compile(samples[0].source());
        assert_eq!(
            module.unwrap().kernel("mix<1>").unwrap().argument_bytes(1),
            Some(4)
        );
    }
}
