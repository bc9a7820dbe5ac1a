//! Many damped oscillators, each with a stiffness of its own, integrated by separate small kernels.
//!
//! No thread needs another's oscillator, so kerngraph makes one kernel of many time steps. The
//! program times that against the same graph unfused, and checks that the bits are the same and close
//! to the closed form. It needs a GPU and NVRTC.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kerngraph::{
    Buffer, Device, Executable, Graph, Optimization, Options, Shape, read, update, write,
};

const SOURCE: &str = "
#define EACH(i) unsigned i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)

__global__ void force(unsigned n, const float* stiffness, const float* x, const float* v, float damping, float* a) {
  EACH(i) a[i] = -stiffness[i] * x[i] - 2 * damping * v[i];
}

__global__ void axpy(unsigned n, float factor, const float* x, float* y) { EACH(i) y[i] += factor * x[i]; }";

const OSCILLATORS: usize = 1 << 15;
const STEPS: usize = 1000;
const DT: f32 = 1e-3;
const DAMPING: f32 = 0.25;

/// The executable, and the positions that it leaves.
fn integrator(
    device: &Device,
    stiffness: &[f32],
    options: &Options,
) -> Result<(Executable, Buffer<f32>)> {
    let module = device.compile(SOURCE)?;
    let (force, axpy) = (module.kernel("force")?, module.kernel("axpy")?);
    let (len, n) = (stiffness.len(), stiffness.len() as u32);
    let (stiffness, x) = (device.upload(stiffness)?, device.zeros::<f32>(len)?);

    let mut g = Graph::new("ensemble");
    let (v, a) = (g.temp::<f32>("v", len), g.temp::<f32>("a", len));
    g.fill(&x, 1.0);
    g.fill(&v, 0.0);
    // SAFETY: each kernel touches `n` elements of each of its buffers.
    g.repeat(STEPS, |g| unsafe {
        let shape = || Shape::linear(len);
        g.launch(&axpy, shape(), (n, DT / 2.0, read(&v), update(&x)));
        let args = (n, read(&stiffness), read(&x), read(&v), DAMPING, write(&a));
        g.launch(&force, shape(), args);
        g.launch(&axpy, shape(), (n, DT, read(&a), update(&v)));
        g.launch(&axpy, shape(), (n, DT / 2.0, read(&v), update(&x)));
    });
    Ok((g.compile_with(device, options)?, x))
}

/// Where an oscillator that starts at rest at 1 is at the end.
fn exact(stiffness: f32) -> f32 {
    let (time, frequency) = (STEPS as f32 * DT, (stiffness - DAMPING * DAMPING).sqrt());
    let (sin, cos) = (frequency * time).sin_cos();
    (-DAMPING * time).exp() * (cos + DAMPING / frequency * sin)
}

fn timed_run(executable: &mut Executable) -> Result<Duration> {
    executable.run()?;
    let started = Instant::now();
    executable.run()?;
    Ok(started.elapsed())
}

pub(crate) fn main() -> Result<()> {
    let device = Device::cuda(0)?;
    let stiffness = Vec::from_iter((0..OSCILLATORS).map(|i| 1.0 + i as f32 / 1000.0));
    // By default the first runs are not fused, since they do not wait for the compiler.
    let at_once = Options::default().tune_at_compile();
    let apart = at_once.clone().optimization(Optimization::Fuse, false);
    let (mut fused, x) = integrator(&device, &stiffness, &at_once)?;
    let (mut separate, expected) = integrator(&device, &stiffness, &apart)?;

    let (fused_time, separate_time) = (timed_run(&mut fused)?, timed_run(&mut separate)?);
    let x = x.download()?;
    let errors = x.iter().zip(&stiffness).map(|(x, &k)| (x - exact(k)).abs());
    let error = errors.fold(0.0, f32::max);
    println!("{}", fused.plan());
    println!("fused           {fused_time:.1?}");
    println!("separate        {separate_time:.1?}");
    println!("greatest error  {error:.1e}");
    println!("ran on          {}", device.name());
    ensure!(x == expected.download()?, "the two differ");
    ensure!(error < 1e-2, "the result is far from the closed form");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_steps_are_a_loop_inside_a_kernel() -> Result<()> {
        let options = Options::default().tune_at_compile();
        let (executable, _) = integrator(&Device::reference(), &[1.0; 1000], &options)?;
        let plan = executable.plan().to_string();
        let mut launches = plan.lines().filter(|line| line.contains("<<<"));
        assert!(launches.all(|it| it.contains("fused<<<")), "{plan}");
        assert!(plan.contains(" × (axpy, force, axpy, axpy)"), "{plan}");
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn fused_and_separate_kernels_give_the_same_bits() {
        main().unwrap();
    }
}
