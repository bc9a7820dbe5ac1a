//! Compares strategies by timing the user's own runs, and settles on the fastest.
//!
//! The cost model cannot know what a guard or a wait does to a real kernel. So the strategy in use,
//! the incumbent, is compared with each simpler one in turn. The two take turns of a few runs, so that
//! a drifting clock affects both. Runs differ in their trip counts, so a run is compared only with
//! runs that did about as much work.

use std::collections::VecDeque;

use kerngraph_plan::tuning::{Measurement, Strategy};

/// So many runs are timed before any other plan is built.
const FIRST_SAMPLES: usize = 4;
/// Two runs are compared if the work of one is at most this many times that of the other.
const SIMILAR_WORK: f64 = 1.25;
/// A challenger is judged when so many of its runs have been compared, or so many have been timed.
const ENOUGH_RATIOS: usize = 7;
const MOST_SAMPLES: usize = 24;
/// Fewer ratios will do if each shows a difference of this factor.
const FEW_RATIOS: usize = 3;
const CLEAR_FACTOR: f64 = 1.1;
/// To win, a challenger's median ratio must be below this.
const WINNING_RATIO: f64 = 0.99;
/// If plain kernels take this many times as long, the strategies between are not tried.
const HOPELESS_RATIO: f64 = 1.25;
/// Kernels that overlap, and are not fused, take at least this share of the time of plain launches.
const FUSED_SHARE: f64 = 0.6;

/// One timed run, in microseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimedRun {
    pub time: f64,
    /// The least time in which a plain graph could have launched the same kernels.
    pub work: f64,
}

impl TimedRun {
    fn rate(&self) -> f64 {
        self.time / self.work
    }

    /// The greater work of the two runs over the lesser.
    fn distance(&self, other: &Self) -> f64 {
        (other.work / self.work).max(self.work / other.work)
    }
}

/// What the next run is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Turn {
    pub strategy: Strategy,
    pub is_timed: bool,
}

#[derive(Debug)]
pub(super) struct Trial {
    pub incumbent: Strategy,
    /// What the incumbent does to the user's kernels, which may be less than it allows.
    applied: Strategy,
    /// The first is being compared.
    challengers: VecDeque<Strategy>,
    /// Whether a run that takes less time than its `work` proves that plain kernels would be slower.
    work_is_a_bound: bool,
    /// The incumbent's, and the challenger's.
    samples: [Vec<TimedRun>; 2],
    /// Whose turn it is, as an index of `samples`, and how many more of its runs are timed.
    side: usize,
    left: u32,
    rng: fastrand::Rng,
    pub measurements: Vec<Measurement>,
}

impl Trial {
    pub fn new(incumbent: Strategy, applied: Strategy, work_is_a_bound: bool) -> Self {
        // The plans that were built before the fused one allow all else, and serve as they are.
        let unfused = applied.fusion.then(Strategy::default);
        let others =
            (applied.simpler()).filter(|it| it.fusion == applied.fusion || *it == Strategy::PLAIN);
        Self {
            incumbent,
            applied,
            challengers: unfused.into_iter().chain(others).collect(),
            work_is_a_bound,
            samples: Default::default(),
            side: 0,
            left: 0,
            rng: fastrand::Rng::with_seed(0),
            measurements: Vec::new(),
        }
    }

    fn is_settled(&self) -> bool {
        self.challengers.is_empty()
    }

    /// The strategy that is being compared, or is next.
    pub fn upcoming(&self) -> Option<Strategy> {
        self.challengers.front().copied()
    }

    /// The strategy that needs a plan now.
    pub fn challenger(&self) -> Option<Strategy> {
        let is_time = self.samples[0].len() >= FIRST_SAMPLES;
        self.upcoming().filter(|_| is_time)
    }

    /// Goes on to the next challenger.
    pub fn dismiss_challenger(&mut self) {
        self.challengers.pop_front();
        self.samples[1].clear();
        (self.side, self.left) = (0, 0);
    }

    /// Plans the next run. If that is timed, its sample must be recorded or lost before the next call.
    pub fn next_turn(&mut self, challenger_has_a_plan: bool) -> Turn {
        let Some(challenger) = self.challenger().filter(|_| challenger_has_a_plan) else {
            return Turn {
                strategy: self.incumbent,
                is_timed: !self.is_settled() && self.samples[0].len() < FIRST_SAMPLES,
            };
        };
        // The first run of a turn warms the caches. The turns vary in length, so that they do not
        // fall in step with a pattern in the trip counts.
        let is_timed = self.left > 0;
        match is_timed {
            true => self.left -= 1,
            false => (self.side, self.left) = (1 - self.side, self.rng.u32(3..=5)),
        }
        Turn {
            strategy: [self.incumbent, challenger][self.side],
            is_timed,
        }
    }

    /// Takes the sample of the last turn.
    pub fn record(&mut self, sample: TimedRun) {
        self.samples[self.side].push(sample);
        if self.side == 1 {
            self.judge();
        } else if self.work_is_a_bound && self.samples[0].len() == FIRST_SAMPLES {
            let mean = |of: fn(&TimedRun) -> f64| {
                self.samples[0].iter().map(of).sum::<f64>() / FIRST_SAMPLES as f64
            };
            let (time, least) = (mean(|it| it.time), mean(|it| it.work));
            if time < least {
                self.measurements
                    .push(Measurement::BelowPlainLaunches { time, least });
                let may_lose = self.applied.fusion && time > FUSED_SHARE * least;
                self.challengers.truncate(may_lose.into());
            }
        }
    }

    /// A run's time over that of the incumbent's runs that came nearest to it in work.
    fn ratio(&self, run: &TimedRun) -> Option<f64> {
        let distance = |other: &TimedRun| run.distance(other);
        let nearest = self.samples[0].iter().map(distance).min_by(f64::total_cmp);
        let nearest = nearest.filter(|&nearest| nearest <= SIMILAR_WORK)?;
        let others = self.samples[0].iter().filter(|it| distance(it) == nearest);
        let rates = sorted(others.map(TimedRun::rate));
        Some(run.rate() / rates[rates.len() / 2])
    }

    /// Whether a run is much faster than each of several like runs of the incumbent's. One or two of
    /// those prove little: they may have had a plan that had not yet followed a fall in the trip counts.
    fn is_clearly_faster(&self, run: &TimedRun) -> bool {
        let similar = (self.samples[0].iter()).filter(|it| run.distance(it) <= SIMILAR_WORK);
        let rates = sorted(similar.map(TimedRun::rate));
        rates.len() >= FEW_RATIOS && CLEAR_FACTOR * run.rate() < rates[0]
    }

    fn judge(&mut self) {
        let ratios = sorted(self.samples[1].iter().filter_map(|run| self.ratio(run)));
        let clear_wins = (self.samples[1].iter()).filter(|run| self.is_clearly_faster(run));
        let is_clear = ratios.len() >= FEW_RATIOS
            && (ratios[0] > CLEAR_FACTOR || clear_wins.count() == ratios.len());
        if !is_clear && ratios.len() < ENOUGH_RATIOS && self.samples[1].len() < MOST_SAMPLES {
            return;
        }
        let ratio = (ratios.len() >= FEW_RATIOS).then(|| ratios[ratios.len() / 2]);
        // Most of its runs must be faster too, so that noise alone seldom wins.
        let won = ratio.is_some_and(|it| it < WINNING_RATIO && ratios[ratios.len() * 3 / 4] < 1.0);
        let (tried, against) = (self.challengers[0], self.applied);
        self.measurements.push(Measurement::Trial {
            tried,
            against,
            ratio,
            won,
        });
        if won {
            (self.incumbent, self.applied) = (tried, tried);
            self.samples.swap(0, 1);
            self.work_is_a_bound = false;
            self.challengers
                .iter_mut()
                .for_each(|it| it.fusion &= tried.fusion);
        }
        self.dismiss_challenger();
        if tried == Strategy::PLAIN && ratio.is_none_or(|ratio| ratio > HOPELESS_RATIO) {
            self.challengers.clear();
        }
    }
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    const OVERLAP_ALONE: Strategy = Strategy {
        guards: false,
        dependent_launch: true,
        fusion: false,
    };

    /// Does one run, which takes `time` with the strategy that the trial chooses. Returns that strategy.
    fn take_turn(trial: &mut Trial, work: f64, time: impl FnOnce(Strategy) -> f64) -> Strategy {
        let turn = trial.next_turn(true);
        if turn.is_timed {
            let time = time(turn.strategy);
            trial.record(TimedRun { time, work });
        }
        turn.strategy
    }

    /// Runs a trial to its end, and returns it with the number of runs that were not the default's.
    /// `cost` is a strategy's time for a unit of work, and a run also takes a fixed 10 µs.
    fn settle(
        mut work: impl FnMut(u32) -> f64,
        mut cost: impl FnMut(Strategy) -> f64,
    ) -> (Trial, u32) {
        let (mut trial, mut others) = (
            Trial::new(Strategy::default(), Strategy::default(), true),
            0,
        );
        for run in 0..400 {
            if trial.is_settled() {
                return (trial, others);
            }
            let work = work(run);
            let strategy = take_turn(&mut trial, work, |it| 10.0 + work * cost(it));
            others += u32::from(strategy != Strategy::default());
        }
        panic!("the trial does not settle: {trial:?}");
    }

    #[test]
    fn a_run_that_beats_the_launches_of_a_plain_graph_needs_no_trial() {
        let (trial, others) = settle(|_| 1000.0, |_| 0.5);
        assert_eq!((trial.incumbent, others), (Strategy::default(), 0));
        assert!(matches!(
            trial.measurements[..],
            [Measurement::BelowPlainLaunches { least: 1000.0, .. }]
        ));
    }

    #[test]
    fn a_much_slower_challenger_gets_four_runs() {
        let (trial, others) = settle(|_| 100.0, |it| if it.guards { 2.0 } else { 4.0 });
        assert_eq!((trial.incumbent, others), (Strategy::default(), 4));
    }

    #[test]
    fn the_fastest_strategy_wins_through_noise_and_varying_trip_counts() {
        for best in [Strategy::default(), Strategy::PLAIN, OVERLAP_ALONE] {
            for seed in 0..50 {
                let (mut noise, mut trips) = [0, 1]
                    .map(|it| fastrand::Rng::with_seed(2 * seed + it))
                    .into();
                let work = |run: u32| match seed % 3 {
                    0 => 100.0,
                    1 => [5.0, 5000.0][run as usize % 2],
                    _ => 5.0 * f64::from(trips.u32(10..40)),
                };
                let cost = |it| if it == best { 3.0 } else { 3.3 } + 0.06 * noise.f64();
                assert_eq!(settle(work, cost).0.incumbent, best, "{seed}");
            }
        }
    }

    #[test]
    fn a_much_faster_challenger_wins_in_its_first_turn() {
        let mut trial = Trial::new(Strategy::default(), Strategy::default(), false);
        for _ in 0..FIRST_SAMPLES + 1 + FEW_RATIOS {
            let time = |it: Strategy| if it.guards { 400.0 } else { 200.0 };
            take_turn(&mut trial, 100.0, time);
        }
        assert_eq!(trial.incumbent, Strategy::PLAIN);
    }

    #[test]
    fn two_slow_runs_after_a_fall_of_the_trip_counts_lose_no_trial() {
        for fall in 0..12 {
            let mut trial = Trial::new(Strategy::default(), Strategy::default(), false);
            for run in 0..400 {
                let work = if run < fall { 1000.0 } else { 15.0 };
                // The plan for long loops stays in use for two runs, and skips most of its kernels.
                let is_stale = (fall..fall + 2).contains(&run);
                take_turn(&mut trial, work, |it| match it.guards {
                    true if is_stale => 8.0 * work,
                    true => work,
                    false => 2.0 * work,
                });
            }
            assert!(trial.is_settled(), "fall at run {fall}");
            assert_eq!(trial.incumbent, Strategy::default(), "fall at run {fall}");
        }
    }

    #[test]
    fn runs_that_never_do_the_same_work_change_nothing() {
        let (trial, _) = settle(|run| 1.5_f64.powi(run as i32), |_| 3.0);
        assert_eq!(trial.incumbent, Strategy::default());
        assert!(matches!(
            trial.measurements[..],
            [Measurement::Trial { ratio: None, .. }]
        ));
    }
}
