//! Random kernels, run for every thread. `KERNGRAPH_FUZZ_SCALE` multiplies their number.

use fastrand::Rng;
use kerngraph_emulator::Launch;

use super::oracle::{A, B, C, CheckedModule, SharingLevel, launch};
use super::{random_cuda, random_ptx};
use crate::fuzz::rounds;
use crate::toolkit::compile_source;

/// Prints the case that was being checked if the test fails.
struct FailingCase<'a>(u64, &'a str, &'a [Launch]);

impl Drop for FailingCase<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}\n{}\n{:?}", self.0, self.1, self.2);
        }
    }
}

/// How often the emulator saw bytes that only one thread shared, and how often that was proved.
#[derive(Debug, Default)]
struct ProofCounts {
    private: usize,
    proved: usize,
    shared: usize,
}

impl ProofCounts {
    /// Runs two kernels with one random shape, and compares each with itself and with the other.
    fn check(&mut self, module: &CheckedModule<'_>, names: [&str; 2], seed: u64, source: &str) {
        let mut random = Rng::with_seed(seed);
        let mut rows = || {
            if random.u8(..5) == 0 {
                random.u32(2..4)
            } else {
                1
            }
        };
        let (grid_rows, block_rows) = (rows(), rows());
        let width = random.choice([1, 3, 4, 8, 8, 12, 16]).unwrap();
        let shape = [[random.u32(1..6), grid_rows, 1], [width, block_rows, 1]];
        let sizes = [random.i32(-2..200), random.i32(-1..14)];
        let launches = [[B, C], [A, B]].map(|[out, input]| {
            let input = match random.u8(..8) {
                0 => out,
                1 => out + 16 * random.u64(..8),
                _ => input,
            };
            let mut launch = launch(shape, [out, input], sizes).seed(seed);
            launch.step_limit = 40_000;
            launch
        });
        let _case = FailingCase(seed, source, &launches);
        let [a, b] = [0, 1].map(|at| module.observe(names[at], &launches[at]));
        for (first, second) in [(&a, &a), (&a, &b), (&b, &b)] {
            let [claimed, observed] = first.compare(second);
            if first.is_complete && second.is_complete {
                self.private += usize::from(observed == SharingLevel::Thread);
                self.proved += usize::from([claimed, observed] == [SharingLevel::Thread; 2]);
                self.shared += usize::from(observed > SharingLevel::Thread);
            }
        }
    }

    fn expect_percent_proved(&self, percent: usize) {
        println!("{self:?}");
        assert!(self.private > 200 && self.shared > 200, "{self:?}");
        assert!(100 * self.proved >= percent * self.private, "{self:?}");
    }
}

#[test]
fn no_answer_about_random_arithmetic_is_better_than_what_its_threads_did() {
    check_random_ptx(random_ptx::expression, 3000).expect_percent_proved(80);
}

#[test]
fn no_answer_about_random_ptx_is_better_than_what_its_threads_did() {
    check_random_ptx(random_ptx::kernel, 1500).expect_percent_proved(85);
}

fn check_random_ptx(write: fn(&mut Rng, &str) -> String, count: u64) -> ProofCounts {
    let mut counts = ProofCounts::default();
    for seed in rounds(count) {
        let mut random = Rng::with_seed(seed);
        let kernels = ["a", "b"].map(|name| write(&mut random, name));
        let text = format!(
            ".version 8.0 .target sm_90 .address_size 64\n{}",
            kernels.concat()
        );
        counts.check(&CheckedModule::new(&text), ["a", "b"], seed, &text);
    }
    counts
}

#[test]
fn no_answer_about_random_cuda_is_better_than_what_its_threads_did() {
    let mut counts = ProofCounts::default();
    for batch in rounds(1) {
        let mut random = Rng::with_seed(batch);
        let names = Vec::from_iter((0..120).map(|at| format!("k{at}")));
        let sources = Vec::from_iter(
            names
                .iter()
                .map(|name| random_cuda::kernel(&mut random, name)),
        );
        let text = compile_source(&sources.concat());
        let module = CheckedModule::new(&text);
        for (name, source) in names.iter().zip(&sources) {
            let analysis = module.analysis(name);
            let uses = analysis.uses();
            let is_exact = uses
                .pointers
                .iter()
                .all(|it| it.written.is_some() == (it.param == 0));
            assert!(
                is_exact && uses.untraced_read.is_none() && uses.untraced_write.is_none(),
                "{source}{uses:?}"
            );
        }
        for _ in 0..500 {
            let pair = [(); 2].map(|()| random.usize(..names.len()));
            let source = pair.map(|at| &sources[at][..]).concat();
            counts.check(
                &module,
                pair.map(|at| &names[at][..]),
                random.u64(..),
                &source,
            );
        }
    }
    counts.expect_percent_proved(85);
}
