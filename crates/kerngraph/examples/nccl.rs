//! An NCCL collective in a loop: one process for each GPU, each with the same graph.
//!
//! With no arguments it runs as the only rank. `nccl RANK RANKS GPU FILE` joins the others, which
//! read NCCL's identifier from a new file that rank 0 writes. It has been tested with one rank.
//! It needs a GPU, and `libnccl.so` on the library path.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cudarc::driver::CudaContext;
use cudarc::nccl::{Comm, Id, ReduceOp};
use kerngraph::interop::Bridge;
use kerngraph::{CaptureOptions, Communicator, Device, Graph, Loop, Shape, read, update, write};

const SOURCE: &str = "__global__ void grow(float* mine, const float* sum) { *mine += *sum; }";

struct Shared(Comm);

// SAFETY: NCCL lets any thread use a communicator, one at a time, as the steps of a lane do.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// Each rank starts at 1, and adds the sum over all ranks until that sum has reached 1,000.
fn run(rank: usize, ranks: usize, gpu: usize, id: Id) -> Result<f32> {
    let (device, context) = (Device::cuda(gpu)?, CudaContext::new(gpu)?);
    let grow = device.compile(SOURCE)?.kernel("grow")?;
    let (bridge, stream) = (Bridge::new(&device, &context)?, context.new_stream()?);
    // A communicator of cudarc's is tied to its stream, so that is the one to capture.
    let options = CaptureOptions::default().on_stream(bridge.stream(&stream)?);
    let comm = Comm::from_rank(stream, rank, ranks, id).map_err(failed)?;
    // cudarc aborts a communicator when it is dropped, and has no other way to end one.
    let owned = Arc::new(Shared(comm));
    let (all, slot) = (Arc::downgrade(&owned), Arc::new(Mutex::new(Some(owned))));
    let end = move || drop(slot.lock().map(|mut it| it.take()));
    let bridge = bridge.with_options(options.communicator(&Communicator::new(end.clone(), end)));

    let mine = device.upload(&[1.0_f32])?;
    let mut g = Graph::new("grow");
    let sum = g.temp::<f32>("sum", 1);
    // Every rank sees the same sum, so they all make the same number of trips.
    g.repeat(Loop::do_while(sum.lt(1000.0)), |g| {
        // SAFETY: the collective and the kernel touch one element of each buffer.
        unsafe {
            bridge.capture(
                g,
                "all-reduce",
                (read(&mine), write(&sum)),
                move |_, (mine, mut sum)| {
                    let all = all.upgrade().context("the communicator has ended")?;
                    all.0
                        .all_reduce(&mine, &mut sum, &ReduceOp::Sum)
                        .map(drop)
                        .map_err(failed)
                },
            );
            g.launch(&grow, Shape::single(), (update(&mine), read(&sum)));
        }
    });
    g.compile(&device)?.run_within(Duration::from_secs(60))?;
    Ok(mine.download()?[0])
}

fn failed(error: cudarc::nccl::result::NcclError) -> anyhow::Error {
    anyhow!("NCCL failed: {error:?}")
}

fn share_id(rank: usize, file: &Path) -> Result<Id> {
    if rank == 0 {
        let (id, draft) = (Id::new().map_err(failed)?, file.with_extension("draft"));
        fs::write(&draft, bytemuck::bytes_of(id.internal()))?;
        fs::rename(draft, file)?;
    }
    while !file.try_exists()? {
        thread::sleep(Duration::from_millis(10));
    }
    let id = bytemuck::try_pod_read_unaligned(&fs::read(file)?);
    Ok(Id::uninit(id.map_err(|_| {
        anyhow!("{} holds no identifier", file.display())
    })?))
}

pub(crate) fn main() -> Result<()> {
    // SAFETY: it only opens NCCL's library.
    let found = unsafe { cudarc::nccl::sys::is_culib_present() };
    ensure!(found, "libnccl.so is not on the library path");
    let value = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => run(0, 1, 0, Id::new().map_err(failed)?)?,
        [rank, ranks, gpu, file] => {
            let rank = rank.parse()?;
            run(
                rank,
                ranks.parse()?,
                gpu.parse()?,
                share_id(rank, file.as_ref())?,
            )?
        }
        _ => bail!("usage: nccl [RANK RANKS GPU FILE]"),
    };
    println!("this rank has {value}");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn one_rank_doubles_until_the_sum_is_large() -> Result<()> {
    let folder = tempfile::tempdir()?;
    assert_eq!(
        run(0, 1, 0, share_id(0, &folder.path().join("id"))?)?,
        2048.0
    );
    Ok(())
}
