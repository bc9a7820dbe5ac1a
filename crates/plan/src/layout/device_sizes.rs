//! Inlines launches and loops whose size is an element of device memory.
//!
//! A kernel of ours first checks the element and copies it to a temporary, so the step may change it.
//! A launch then has its greatest grid, and a copy of its kernel in which the blocks past the size
//! return at once. A loop counts the temporary down.

use std::sync::Arc;

use super::conditions::{number, pointer};
use super::inline::Inliner;
use crate::describe::{DeviceSize, View};
use crate::program::{MAILBOX, Span, Statement, mailbox};
use crate::steering::TermCode;
use crate::step::{Arg, Launch, Mode, Operand, Step, Test};
use crate::target::{Kernel, KernelId};
use crate::value::Type;

impl Inliner<'_> {
    pub fn resized_step(&mut self, step: &Step<View>, grid: &DeviceSize, out: &mut Vec<Statement>) {
        let blocks = self.read_size(grid, out);
        self.step(step, None, out);
        if let (Some(blocks), Some(Statement::Step(_, Step::Launch(launch)))) =
            (blocks, out.last_mut())
            && let Some(kernel) = self.resized_kernel(launch)
        {
            self.check_launch(&kernel, &launch.shape);
            let launch = Arc::make_mut(launch);
            launch.kernel = kernel;
            launch.args.push(pointer(blocks, Mode::Read));
        }
    }

    fn resized_kernel(&mut self, launch: &Launch<Span>) -> Option<Arc<dyn Kernel>> {
        let (facts, shape) = (launch.kernel.facts(), &launch.shape);
        let in_clusters = shape.cluster.or(facts.required_cluster).is_some() || facts.needs_cluster;
        let why = match self.steering().resized.get(&KernelId::of(&launch.kernel))? {
            _ if shape.cooperative => "is launched cooperatively",
            _ if in_clusters => "is launched in clusters",
            Ok(kernel) => return Some(kernel.clone()),
            Err(why) => why,
        };
        self.refuse(
            format!(
                "kernel `{}` cannot take its grid from the device: it {why}",
                facts.name
            ),
            "launch it with the greatest grid, and let it read the size itself",
        );
        None
    }

    /// Adds what precedes a loop of this many trips, and returns the test for whether one is left.
    pub fn trips_left(
        &mut self,
        trips: &DeviceSize,
        out: &mut Vec<Statement>,
    ) -> Option<Test<Span>> {
        let mut left = None;
        self.inside_region("trips", |this| left = this.read_size(trips, out));
        Some(Test::nonzero(left?, Type::U64))
    }

    pub fn count_down(&mut self, left: Span, body: &mut Vec<Statement>) {
        let (kernel, args) = (
            &self.steering().count_down,
            vec![pointer(left, Mode::Update)],
        );
        self.inside_region("count down", |this| this.launch_own(kernel, args, body));
    }

    /// Adds the launch that reads a size, and returns the `u64` that it writes.
    fn read_size(&mut self, size: &DeviceSize, out: &mut Vec<Statement>) -> Option<Span> {
        let element = self.element(&size.element, size.ty, Mode::Read);
        let [most, divisor] = [&size.most, &size.divisor]
            .map(|it| self.operand(&Operand::Size(it.clone(), Type::U64)));
        let (element, most, divisor) = (element?, most?, divisor?);
        let result = self.word("size", Type::U64);
        let args = vec![
            pointer(result.clone(), Mode::Write),
            pointer(element, Mode::Read),
            number(TermCode::of_type(size.ty).0),
            Arg::Scalar(most),
            Arg::Scalar(divisor),
            number(self.at.raw()),
            pointer(Span::fixed(MAILBOX, mailbox::BAD_SIZE, 32), Mode::Update),
            pointer(Span::fixed(MAILBOX, mailbox::CANCEL, 4), Mode::Write),
        ];
        self.layout.first_device_size.get_or_insert(self.at);
        self.launch_own(&self.steering().read_size, args, out);
        Some(result)
    }
}
