//! Eight threads build, run, change, cancel and drop graphs on one device, and take over each
//! other's executables while those are in flight.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use kerngraph::*;
use parking_lot::Mutex;

use crate::process::setting;
use crate::rig::{Adder, relay};
use crate::shim::{Behind, book, with_shim};

const THREADS: u64 = 8;
const LEN: usize = 500;

struct Shop {
    device: Device,
    adder: Adder,
    /// Many executables add to it with no order but the library's.
    common: Buffer<u32>,
    common_sum: AtomicU32,
    jobs: Mutex<Vec<Job>>,
    builds: AtomicUsize,
    runs: AtomicUsize,
}

/// Adds `amount` to its buffer, `trips` times.
struct Job {
    executable: Executable,
    trips: Param<u32>,
    amount: Param<u32>,
    slot: Slot<u32>,
    buffer: Buffer<u32>,
    sum: u32,
    adds_to_common: bool,
    /// The trips that its emit step has seen, and should have.
    emitted: Option<(Arc<AtomicU32>, u32)>,
}

impl Shop {
    fn build(&self, rng: &mut Rng) -> Result<Job> {
        let device = &self.device;
        let mut adder = match rng.u8(..8) {
            0 => Adder::load(device)?,
            _ => self.adder.clone(),
        };
        if rng.u8(..4) == 0 {
            adder.0 = adder.0.unmodified();
        }
        let (mut g, kind) = (Graph::new("job"), rng.u8(..8));
        let (trips, amount) = (g.param("trips", 0_u32), g.param("amount", 0_u32));
        let (slot, seen) = (g.slot::<u32>("slot", LEN), Arc::new(AtomicU32::new(0)));
        adder.count(&mut g, trips, |g, count| match kind {
            0 => {
                g.host("add", (update(&slot), amount), |(x, amount)| {
                    x.iter_mut().for_each(|x| *x += amount);
                });
            }
            1 => {
                let seen = seen.clone();
                adder.add(g, &slot, amount);
                g.emit("trip", count, move |_| _ = seen.fetch_add(1, Relaxed));
            }
            2..=4 => {
                let (staged, plain) = (g.temp::<u32>("staged", LEN), CaptureOptions::default());
                let options = match kind {
                    2 => plain.eager(),
                    3 => plain.lane(Token::new()),
                    _ => plain,
                };
                relay(g, device, options.clone(), [&staged, &slot]);
                adder.add(g, &staged, amount);
                relay(g, device, options, [&slot, &staged]);
            }
            5 => _ = g.timed("add", |g| adder.add(g, &slot, amount)),
            _ => adder.add(g, &slot, amount),
        });
        // A run that calls closures keeps other threads off its buffers with an error.
        let adds_to_common = kind > 2;
        if adds_to_common {
            adder.add(&mut g, &self.common, 1);
        }
        // Graphs that allocate at each launch draw on the same pool as those that are hoisted.
        let options =
            Options::default().optimization(Optimization::HoistAllocations, rng.u8(..4) > 0);
        let (mut executable, buffer) = (g.compile_with(device, &options)?, device.zeros(LEN)?);
        executable.bind(&slot, &buffer)?;
        self.builds.fetch_add(1, Relaxed);
        Ok(Job {
            executable,
            trips,
            amount,
            slot,
            buffer,
            sum: 0,
            adds_to_common,
            emitted: (kind == 1).then_some((seen, 0)),
        })
    }

    fn run(&self, job: &mut Job, stream: &Stream, rng: &mut Rng) -> Result<()> {
        let (trips, amount) = (rng.u32(..12), rng.u32(..100));
        job.executable.set(job.trips, trips)?;
        job.executable.set(job.amount, amount)?;
        match rng.u8(..4) {
            0 => job.executable.run()?,
            1 => job.executable.launch(stream)?.wait()?,
            _ => drop(job.executable.launch(stream)?),
        }
        job.sum += trips * amount;
        job.emitted.iter_mut().for_each(|(_, due)| *due += trips);
        self.common_sum
            .fetch_add(job.adds_to_common.into(), Relaxed);
        self.runs.fetch_add(1, Relaxed);
        Ok(())
    }

    fn cancel_an_endless_loop(&self) -> Result<()> {
        let (x, mut g) = (self.device.zeros::<u32>(1)?, Graph::new("endless"));
        g.while_(x.eq(0), |g| self.adder.add(g, &x, 0));
        let outcome = g
            .compile(&self.device)?
            .run_within(Duration::from_millis(1));
        assert_eq!(
            outcome.map_err(|error| error.kind()),
            Err(ErrorKind::Cancelled)
        );
        Ok(())
    }

    fn work(&self, seed: u64, end: Instant) -> Result<()> {
        let (mut rng, stream) = (Rng::with_seed(seed), self.device.stream()?);
        while Instant::now() < end {
            let taken = {
                let mut jobs = self.jobs.lock();
                let count = jobs.len();
                (count > 8).then(|| jobs.swap_remove(rng.usize(..count)))
            };
            let mut job = taken.map_or_else(|| self.build(&mut rng), Ok)?;
            for _ in 0..rng.u8(1..4) {
                self.run(&mut job, &stream, &mut rng)?;
            }
            match rng.u8(..32) {
                0..4 => {
                    job.finish()?;
                    continue;
                }
                4..8 => {
                    let old = job.buffer.queue_download(&stream)?;
                    job.buffer = self.device.upload(&[1; LEN])?;
                    job.executable.bind(&job.slot, &job.buffer)?;
                    assert_eq!(old.wait()?, [std::mem::replace(&mut job.sum, 1); LEN]);
                }
                8..12 => {
                    let common = self.common.download()?;
                    assert!(common.iter().all(|&sum| sum == common[0]), "a torn read");
                }
                12 => self.cancel_an_endless_loop()?,
                _ => {}
            }
            self.jobs.lock().push(job);
        }
        Ok(())
    }
}

impl Job {
    fn finish(self) -> Result<()> {
        drop(self.executable);
        assert_eq!(self.buffer.download()?, [self.sum; LEN]);
        if let Some((seen, due)) = self.emitted {
            assert_eq!(seen.load(Relaxed), due);
        }
        Ok(())
    }
}

fn crowd(device: Device) -> Result<()> {
    let shop = &Shop {
        adder: Adder::load(&device)?,
        common: device.zeros(LEN)?,
        device,
        common_sum: 0.into(),
        jobs: Mutex::default(),
        builds: 0.into(),
        runs: 0.into(),
    };
    let seconds = setting("SECONDS", 2);
    let end = Instant::now() + Duration::from_secs(seconds as u64);
    std::thread::scope(|scope| {
        for seed in 0..THREADS {
            scope.spawn(move || shop.work(seed, end).unwrap());
        }
    });
    shop.jobs.lock().drain(..).try_for_each(Job::finish)?;
    assert_eq!(
        shop.common.download()?,
        [shop.common_sum.load(Relaxed); LEN]
    );
    let (builds, runs) = (shop.builds.load(Relaxed), shop.runs.load(Relaxed));
    println!("{THREADS} threads, {seconds} s: {builds} executables, {runs} runs");
    assert!(builds >= THREADS as usize);
    Ok(())
}

#[test]
fn on_the_reference_device() {
    crate::process::Child::new("threads").run(|| crowd(Device::reference()));
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu() {
    with_shim("threads", Behind::Gpu, || {
        crowd(Device::cuda(0)?)?;
        // Lanes keep their streams, and so the context, for good.
        let mut owed = book().owed();
        owed.retain(|&end, _| !["cuStreamDestroy", "cuDevicePrimaryCtxRelease"].contains(&end));
        assert_eq!(owed, [].into());
        Ok(())
    });
}
