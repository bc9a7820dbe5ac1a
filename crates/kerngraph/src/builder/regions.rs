//! Branches, loops, timed regions and calls: with closures, and by their beginnings and ends.

use std::sync::Arc;

use kerngraph_plan::describe::{self, Item, fresh_id};
use kerngraph_plan::diagnostic::{Diagnostic, Location};

use super::condition::{Condition, Selector};
use super::graph::{Graph, Step};
use super::repeat::Loop;
use crate::args::param::Binding;

/// A region, for [`Graph::begin`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Region {
    /// Its arms are then and, optionally, else.
    If(Condition),
    /// Its arms are numbered from 0.
    Switch(Selector),
    /// Its one arm is the body.
    Loop(Loop),
    /// Its one arm is [timed](Graph::timed), under the region's label.
    Timed,
}

/// Regions and calls. Each closure is called once, here, to describe its steps.
impl Graph {
    /// Runs the steps of `then` if the condition holds.
    #[track_caller]
    pub fn if_(
        &mut self,
        condition: impl Into<Condition>,
        then: impl FnOnce(&mut Self),
    ) -> Step<'_> {
        self.region(Region::If(condition.into()), then)
    }

    /// Runs the steps of `then` if the condition holds, or else those of `otherwise`.
    #[track_caller]
    pub fn if_else(
        &mut self,
        condition: impl Into<Condition>,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) -> Step<'_> {
        self.if_(condition, |g| {
            then(g);
            g.next_arm();
            otherwise(g);
        })
    }

    /// Runs the steps of one of up to 1,024 arms, or of none if the selector is out of range. `arm`
    /// is called with each number in `0..arms`.
    #[track_caller]
    pub fn switch(
        &mut self,
        selector: impl Into<Selector>,
        arms: usize,
        mut arm: impl FnMut(&mut Self, usize),
    ) -> Step<'_> {
        self.region(Region::Switch(selector.into()), |g| {
            // One arm past the limit is enough to have the switch refused.
            for index in 0..arms.min(kerngraph_plan::limits::ARMS + 1) {
                if index > 0 {
                    g.next_arm();
                }
                arm(g, index);
            }
        })
    }

    /// Runs the steps of `body` a number of times, or as a [`Loop`] says.
    #[track_caller]
    pub fn repeat(&mut self, how: impl Into<Loop>, body: impl FnOnce(&mut Self)) -> Step<'_> {
        self.region(Region::Loop(how.into()), body)
    }

    /// Short for [`repeat`](Self::repeat) with [`Loop::while_`].
    #[track_caller]
    pub fn while_(
        &mut self,
        condition: impl Into<Condition>,
        body: impl FnOnce(&mut Self),
    ) -> Step<'_> {
        self.repeat(Loop::while_(condition), body)
    }

    /// Short for [`repeat`](Self::repeat) with [`Loop::do_while`].
    #[track_caller]
    pub fn do_while(
        &mut self,
        condition: impl Into<Condition>,
        body: impl FnOnce(&mut Self),
    ) -> Step<'_> {
        self.repeat(Loop::do_while(condition), body)
    }

    /// Ends the innermost loop, and skips the rest of its trip. Put it in a branch.
    ///
    /// That trip is counted, and the loop's buffers rotate once more. The loop must be one of this
    /// graph's own, and not its caller's.
    #[track_caller]
    pub fn break_(&mut self) -> Step<'_> {
        self.add(Item::Break)
    }

    /// Runs the steps of `body`, and times them on the device each time that they run.
    ///
    /// The time starts when all that any of the steps waits for has finished, and ends when the last
    /// of them has. Steps outside may run beside them, and slow them down.
    /// [`Executable::timings`](crate::Executable::timings) has the results. A temporary declared in `body` ends with it.
    #[track_caller]
    pub fn timed(&mut self, label: &str, body: impl FnOnce(&mut Self)) -> Step<'_> {
        self.region(Region::Timed, body).label(label)
    }

    /// Runs the steps that another graph has now, with temporaries of their own.
    ///
    /// Each of its slots must be bound. A parameter that is not stays one of the executable's.
    ///
    /// ```
    /// # use kerngraph::*;
    /// # let device = Device::reference();
    /// let mut paint = Graph::new("paint");
    /// let (canvas, colour) = (paint.slot::<u8>("canvas", 2), paint.param::<u8>("colour", None));
    /// paint.fill(&canvas, colour);
    ///
    /// let x = device.zeros::<u8>(4)?;
    /// let mut g = Graph::new("halves");
    /// g.call(&paint, [canvas.bind(&x.slice(..2)), colour.bind(7)]);
    /// g.call(&paint, [canvas.bind(&x.slice(2..)), colour.bind(9)]);
    /// g.compile(&device)?.run()?;
    /// assert_eq!(x.download()?, [7, 7, 9, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn call(&mut self, graph: &Self, bindings: impl IntoIterator<Item = Binding>) -> Step<'_> {
        let bindings = bindings.into_iter().map(|binding| binding.0).collect();
        self.add(Item::Call {
            graph: graph.description.clone(),
            bindings,
        })
    }

    #[track_caller]
    fn region(&mut self, region: Region, arms: impl FnOnce(&mut Self)) -> Step<'_> {
        self.begin(region);
        arms(self);
        self.end()
    }
}

/// The builder under the one above, for code generators and other languages, which have no closures
/// to nest and no Rust source lines. [`View::cast`](crate::View::cast) and `Vec<Arg>` do without
/// static types.
///
/// ```
/// # use kerngraph::*;
/// # let device = Device::reference();
/// let bytes = device.zeros::<u8>(4)?;
/// let mut g = Graph::new("generated");
/// g.at("model.py", 12, 5).begin(Region::If(bytes.cast::<u32>().eq(0)));
/// g.at("model.py", 13, 9).fill(&bytes, 1);
/// g.end();
/// g.compile(&device)?.run()?;
/// assert_eq!(bytes.download()?, [1; 4]);
/// # Ok::<(), Error>(())
/// ```
impl Graph {
    /// [`new`](Self::new), for a graph that profiles show at this place in a source.
    pub fn new_at(name: &str, file: &str, line: u32, column: u32) -> Self {
        let mut graph = Self::new(name);
        Arc::make_mut(&mut graph.description).location = graph.at(file, line, column).here();
        graph
    }

    /// Gives the next step, region or declaration this place in a source, in place of its caller's.
    /// A column of 0 is left out.
    pub fn at(&mut self, file: &str, line: u32, column: u32) -> &mut Self {
        self.location = Some(Location::Given(Arc::new((file.into(), line, column))));
        self
    }

    /// Begins a region, and its first arm.
    #[track_caller]
    pub fn begin(&mut self, region: Region) -> Step<'_> {
        self.add(Item::Begin(Box::new(match region {
            Region::Timed => describe::Region::Timed,
            Region::If(condition) => describe::Region::If(condition.0),
            Region::Switch(selector) => describe::Region::Switch(selector.0),
            Region::Loop(how) => describe::Region::Loop(how.0, fresh_id()),
        })))
    }

    /// Ends an arm of the innermost region, and begins its next.
    #[track_caller]
    pub fn next_arm(&mut self) {
        self.add(Item::NextArm);
    }

    /// Ends the innermost region, and returns it.
    #[track_caller]
    pub fn end(&mut self) -> Step<'_> {
        self.add(Item::End)
    }

    /// The step or call that was added last, or the region that was begun or ended last.
    #[track_caller]
    pub fn last(&mut self) -> Step<'_> {
        if !self.description.has_steps() {
            let fault = Diagnostic::new("the graph has no step yet", "add the step first");
            return self.add(Item::Mistake(fault));
        }
        self.location = None;
        Step(Arc::make_mut(&mut self.description).last())
    }

    /// Where a captured step's last declaration is one of these tokens, replaces it with the accesses.
    /// This is not part of the API: the Python package finds a step's memory when it compiles.
    #[doc(hidden)]
    pub fn declare_by_token(&mut self, added: Vec<(crate::Token, Vec<crate::Access>)>) {
        let by_id = |(token, accesses): (crate::Token, _)| (token.id(), accesses);
        let added: std::collections::HashMap<_, _> = added.into_iter().map(by_id).collect();
        Arc::make_mut(&mut self.description).change_steps(&|step| {
            if let kerngraph_plan::step::Step::Library(step) = step
                && let Some(describe::Base::Token(id)) = step.indirect.last().map(|it| &it.at.base)
                && let Some(accesses) = added.get(id)
            {
                let indirect = &mut Arc::make_mut(step).indirect;
                indirect.pop();
                indirect.extend(accesses.iter().map(|it| it.0.clone()));
            }
        });
    }
}
