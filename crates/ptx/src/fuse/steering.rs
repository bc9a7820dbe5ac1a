//! Writes the loops and branches of a fused kernel.
//!
//! All threads must take the same way, though the next member may overwrite the condition. So the first
//! thread reads it, and a barrier with a reduction tells the others. If only the first thread has run
//! since the last barrier, as after a kernel of one thread that computes the condition, that is the
//! only barrier that the decision needs.

use super::barriers::{Threads, Unordered, Work};
use super::writer::Writer;
use super::{CannotFuse, Condition, FusedBranch, FusedLoop, Selector};

/// The cycles between looks at the cancel word, which are about 100 µs. The cycle counter is much
/// quicker to read than `%globaltimer`.
const CANCEL_PERIOD_CYCLES: u32 = 160_000;
/// What a loop leaves in the cancel word when it ends because of it.
const CANCEL_OBEYED: u32 = 2;

/// A loop that is being written.
struct OpenLoop<'l> {
    of: &'l FusedLoop,
    /// The register with the number of trips so far.
    trips: String,
    /// The register with the cycle of the last look at the cancel word.
    looked: String,
    exit: String,
    /// What may be unordered at the exit.
    at_exit: Unordered,
}

impl Writer<'_> {
    /// The test for trip 0 comes before the loop, and each other test after the trip before it.
    pub(super) fn repeat(&mut self, of: &FusedLoop) -> Result<(), CannotFuse> {
        let [trips, looked, head, exit] =
            ["trips", "looked", "head", "exit"].map(|it| self.fresh(it));
        self.all_threads();
        self.emit(&format!(".reg .b64 {trips};\nmov.u64 {trips}, 0;"));
        if of.cancel.is_some() {
            self.emit(&format!(".reg .b32 {looked};\nmov.u32 {looked}, %clock;"));
        }
        let mut open = OpenLoop {
            of,
            trips,
            looked,
            exit,
            at_exit: Unordered::default(),
        };
        let first = of.copies[0].0;
        self.test_trip(&mut open, first.filter(|_| !of.first_is_untested), false);

        // Both ways to the head must leave it the same things unordered.
        let ends_in_barrier = first.is_some() || of.cancel.is_some();
        let own = Work::by(if ends_in_barrier || of.index.is_some() {
            Threads::First
        } else {
            Threads::None
        });
        let work = (of.copies.iter()).fold(own, |all, copy| {
            let test = Work::by(copy.0.map_or(Threads::None, |_| Threads::First));
            all.join(test).join(self.work_of(&copy.1))
        });
        if !ends_in_barrier {
            self.begin(work);
            // `begin` has ordered the body's use of shared memory after all earlier use.
            self.unordered.work.uses_shared &=
                !work.uses_shared || self.unordered.work.threads != Threads::Many;
        } else if self.unordered.work.threads != Threads::None {
            self.barrier();
        }
        self.all_threads();
        self.label(&head);
        self.emit(".pragma \"nounroll\";");
        for (at, (_, copy)) in of.copies.iter().enumerate() {
            self.body(copy)?;
            self.test_trip(&mut open, of.copies[(at + 1) % of.copies.len()].0, true);
        }
        if !ends_in_barrier {
            self.begin(work);
        }
        self.all_threads();
        self.emit(&format!("bra {head};"));
        self.label(&open.exit);
        self.unordered = open.at_exit;
        if let Some(count) = of.count {
            self.begin_first_thread();
            self.store(count, &open.trips, "");
            self.unordered.request();
        }
        Ok(())
    }

    /// Counts the trip that has ended, if one has, and leaves the loop unless another is to run.
    fn test_trip(
        &mut self,
        open: &mut OpenLoop<'_>,
        condition: Option<Condition>,
        has_ended: bool,
    ) {
        let (of, trips) = (open.of, open.trips.clone());
        let cancel = of.cancel.filter(|_| has_ended);
        let limit = self.names.param(of.limit);
        let next = u8::from(has_ended);
        let below_limit = format!(
            "add.u64 #key, {trips}, {next};\nld.param.u64 #operand, [{limit}];\nsetp.lt.u64 #go, #key, #operand;"
        );
        let is_shared = condition.is_some() || cancel.is_some();
        if is_shared {
            match condition.is_some() || of.index.is_some() {
                true => self.begin_first_thread(),
                false => self.first_threads(1),
            }
            self.emit(&below_limit);
            if let Some(condition) = condition {
                self.evaluate(condition);
                self.emit("and.pred #go, #go, #test;");
            }
            if let Some(cancel) = cancel {
                self.look_at_cancel(cancel, &open.looked);
            }
            if let Some(index) = of.index {
                self.emit(&format!("add.u64 #key, {trips}, {next};"));
                self.store(index, "#key", "@#go ");
            }
            self.broadcast();
        } else {
            self.all_threads();
            self.emit(&below_limit);
        }
        self.emit(&format!(
            "add.u64 {trips}, {trips}, {next};\n@!#go bra {};",
            open.exit
        ));
        open.at_exit = open.at_exit.join(self.unordered);
        if let Some(index) = of.index.filter(|_| !is_shared) {
            self.begin_first_thread();
            self.store(index, &trips, "");
            self.unordered.request();
        }
    }

    /// Clears `#go` if it is time for a look at the cancel word, and that is set.
    fn look_at_cancel(&mut self, cancel: usize, looked: &str) {
        let done = self.fresh("uncancelled");
        self.emit(&format!(
            "mov.u32 #word, %clock;
            sub.u32 #word, #word, {looked};
            setp.gt.and.u32 #test, #word, {CANCEL_PERIOD_CYCLES}, #go;
            @!#test bra {done};
            add.u32 {looked}, {looked}, #word;"
        ));
        self.address(cancel);
        self.emit(&format!(
            "ld.volatile.global.u32 #word, [#at];
            setp.eq.u32 #go, #word, 0;
            @!#go st.volatile.global.u32 [#at], {CANCEL_OBEYED};"
        ));
        self.label(&done);
    }

    pub(super) fn branch(&mut self, branch: &FusedBranch) -> Result<(), CannotFuse> {
        let end = self.fresh("joined");
        match branch.selector {
            Selector::If(condition) => {
                self.begin_first_thread();
                self.evaluate(condition);
                self.emit("mov.pred #go, #test;");
                self.broadcast();
                self.emit("selp.u64 #key, 0, 1, #go;");
            }
            // A barrier carries only one bit, so every thread reads the number.
            Selector::Switch { address, bytes } => {
                self.unordered.request();
                self.begin(Work::by(self.whole_block()));
                self.all_threads();
                self.load(address, bytes);
                self.unordered.request();
            }
        }
        let chosen = self.unordered;
        let mut joined = chosen;
        for (number, arm) in branch.arms.iter().enumerate() {
            let next = self.fresh("arm");
            self.emit(&format!(
                "setp.ne.u64 #test, #key, {number};\n@#test bra {next};"
            ));
            self.unordered = chosen;
            self.body(arm)?;
            self.all_threads();
            joined = joined.join(self.unordered);
            self.emit(&format!("bra {end};"));
            self.label(&next);
        }
        self.label(&end);
        self.unordered = joined;
        Ok(())
    }

    /// Lets the first thread run what follows, after all earlier work.
    fn begin_first_thread(&mut self) {
        self.unordered.request();
        self.begin(Work::by(Threads::First));
        self.first_threads(1);
    }

    /// Gives every thread the first one's `#go`. It is a barrier too.
    fn broadcast(&mut self) {
        self.all_threads();
        if self.whole_block() == Threads::Many {
            self.emit("setp.eq.and.u32 #go, #thread, 0, #go;\nbar.red.or.pred #go, 0, #go;");
        }
        self.unordered = Unordered::default();
    }

    /// Sets `#test` to whether the condition holds.
    fn evaluate(&mut self, condition: Condition) {
        self.load(condition.address, condition.bytes);
        self.emit(&format!(
            "shl.b64 #key, #key, {};",
            64 - 8 * condition.bytes
        ));
        if condition.is_float {
            self.emit("shr.s64 #operand, #key, 63;\nshr.u64 #operand, #operand, 1;\nxor.b64 #key, #key, #operand;");
        }
        let [low, span] = [condition.low, condition.span].map(|at| self.names.param(at));
        self.emit(&format!(
            "ld.param.u64 #operand, [{low}];
            sub.u64 #key, #key, #operand;
            ld.param.u64 #operand, [{span}];
            setp.le.u64 #test, #key, #operand;"
        ));
    }

    /// Sets `#at` to the address in a parameter.
    fn address(&mut self, param: usize) {
        let param = self.names.param(param);
        self.emit(&format!(
            "ld.param.u64 #at, [{param}];\ncvta.to.global.u64 #at, #at;"
        ));
    }

    /// Sets `#key` to the unsigned number at the address in a parameter.
    fn load(&mut self, param: usize, bytes: u8) {
        self.address(param);
        self.emit(&format!("ld.global.u{} #key, [#at];", 8 * bytes));
    }

    fn store(&mut self, param: usize, register: &str, guard: &str) {
        self.address(param);
        self.emit(&format!("{guard}st.global.u64 [#at], {register};"));
    }
}
