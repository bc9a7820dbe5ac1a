//! The instrument pass adds the timers that the user has not written.
//!
//! In a graph that has any timer, each loop gets one that records its trip counts. In a profile,
//! the whole graph and each step, branch and loop in it also become timed regions:
//!
//! ```text
//! scale(update x)      start timing scale
//!                  ->  scale(update x)
//!                      stop timing scale
//! ```

use index_vec::IndexVec;

use crate::ids::{OriginId, TimerId};
use crate::program::{Layout, Statement};
use crate::step::Step;
use crate::timer::{Subject, Timer};

struct Instrumenter<'a> {
    timers: &'a mut IndexVec<TimerId, Timer>,
    profile: bool,
}

pub(super) fn instrument(layout: &mut Layout) {
    let profile = layout.options.profile;
    if !profile && layout.timers.is_empty() {
        return;
    }
    let mut instrumenter = Instrumenter {
        timers: &mut layout.timers,
        profile,
    };
    let run = layout
        .whole
        .and_then(|whole| instrumenter.profile_timer(whole, Subject::Run));
    instrumenter.statements(&mut layout.body);
    if let Some(run) = run {
        layout.body.insert(0, Statement::StartTimer(run));
        layout.body.push(Statement::EndTimer(run));
    }
}

impl Instrumenter<'_> {
    fn profile_timer(&mut self, origin: OriginId, subject: Subject) -> Option<TimerId> {
        self.profile
            .then(|| self.timers.push(Timer { origin, subject }))
    }

    fn statements(&mut self, out: &mut Vec<Statement>) {
        let mut rest = std::mem::take(out).into_iter().peekable();
        while let Some(mut statement) = rest.next() {
            let mut same_step = Vec::new();
            let timer = match &mut statement {
                Statement::Step(origin, _) => {
                    // A host step and the copies around it have one origin, and are timed as one.
                    let is_same =
                        |next: &Statement| matches!(next, Statement::Step(of, _) if of == origin);
                    same_step.extend(std::iter::from_fn(|| rest.next_if(is_same)));
                    let origin = *origin;
                    let is_host =
                        |step: &Statement| matches!(step, Statement::Step(_, Step::Host(_)));
                    let on_host = is_host(&statement) || same_step.iter().any(is_host);
                    self.profile_timer(
                        origin,
                        if on_host {
                            Subject::HostStep
                        } else {
                            Subject::Step
                        },
                    )
                }
                Statement::Branch(branch) => {
                    let timer = self.profile_timer(branch.origin, Subject::Branch);
                    branch.arms.iter_mut().for_each(|arm| self.statements(arm));
                    timer
                }
                Statement::Loop(l) => {
                    let timer = self.profile_timer(l.origin, Subject::Loop);
                    self.statements(&mut l.body);
                    self.statements(&mut l.decide);
                    let (origin, subject) = (l.origin, Subject::Trips);
                    l.trips_timer = Some(self.timers.push(Timer { origin, subject }));
                    timer
                }
                Statement::StartTimer(_) | Statement::EndTimer(_) => None,
            };
            out.extend(timer.map(Statement::StartTimer));
            out.push(statement);
            out.append(&mut same_step);
            out.extend(timer.map(Statement::EndTimer));
        }
    }
}
