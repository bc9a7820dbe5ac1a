//! Reduces a condition to a test of one element against an operand, which is what guards and latches make.
//!
//! Each `and` and each `or` becomes a launch that writes a temporary. So does a comparison of two
//! elements that stands alone:
//!
//! ```text
//! if r > tolerance and not (i >= n):    ->    compare(write t, read r, tolerance, read i, read n)
//!                                             if t != 0:
//! ```

use std::sync::Arc;

use super::inline::Inliner;
use crate::describe::Condition;
use crate::fusion::transfers::one_block;
use crate::limits;
use crate::program::{Span, Statement};
use crate::steering::{Junction, SteeringKernels, TermCode};
use crate::step::{Access, Arg, Derived, Launch, LaunchSource, Mode, Operand, Step, Test};
use crate::target::Kernel;
use crate::value::{Comparison, Type};

/// What one launch can work out two of.
#[derive(Clone)]
enum Term {
    Test(Test<Span>),
    Elements {
        sides: [Span; 2],
        comparison: Comparison,
        ty: Type,
        negated: bool,
    },
}

impl Term {
    fn args(self) -> [Arg<Span>; 4] {
        let (sides, constant, code) = match self {
            Self::Test(test) => {
                let code = TermCode::new(test.operand.ty(), test.comparison, test.negated, false);
                ([test.at.clone(), test.at], test.operand, code)
            }
            Self::Elements {
                sides,
                comparison,
                ty,
                negated,
            } => {
                let unused = Operand::Value(Type::U64.integer(0));
                (sides, unused, TermCode::new(ty, comparison, negated, true))
            }
        };
        let [left, right] = sides.map(|at| pointer(at, Mode::Read));
        let constant = Arg::Derived(Derived::Bits(constant));
        [left, right, constant, number(code.0)]
    }
}

pub(super) fn pointer(at: Span, mode: Mode) -> Arg<Span> {
    Arg::Pointer(Access::new(at, mode))
}

pub(super) fn number(value: u32) -> Arg<Span> {
    Arg::Scalar(Operand::Value(Type::U32.integer(value.into())))
}

impl<'a> Inliner<'a> {
    /// The test for a condition. The steps that must run before it are added to `out`.
    pub fn condition(
        &mut self,
        condition: &Condition,
        out: &mut Vec<Statement>,
    ) -> Option<Test<Span>> {
        let term = self.term(condition, out)?;
        Some(self.test_of(term, out))
    }

    /// The test of a loop that goes on while its condition and each of `words` hold.
    pub fn loop_test(
        &mut self,
        condition: Option<&Condition>,
        words: [Option<Test<Span>>; 2],
        out: &mut Vec<Statement>,
    ) -> Option<Test<Span>> {
        let own = condition.and_then(|condition| self.term(condition, out));
        let terms = words.into_iter().flatten().map(Term::Test).chain(own);
        let all = terms.reduce(|a, b| Term::Test(self.join(Junction::And, [a, b], out)))?;
        Some(self.test_of(all, out))
    }

    fn test_of(&mut self, term: Term, out: &mut Vec<Statement>) -> Test<Span> {
        match term {
            Term::Test(test) => test,
            elements => self.join(Junction::And, [elements.clone(), elements], out),
        }
    }

    fn term(&mut self, condition: &Condition, out: &mut Vec<Statement>) -> Option<Term> {
        Some(match condition {
            Condition::Host(label, step) => {
                Term::Test(Test::nonzero(self.ask_host(label, step, out), Type::U32))
            }
            Condition::Test(test) => {
                let at = self.element(&test.at, test.operand.ty(), Mode::Read);
                let (at, operand) = at.zip(self.operand(&test.operand))?;
                Term::Test(Test {
                    negated: test.negated,
                    ..Test::new(at, test.comparison, operand)
                })
            }
            &Condition::Elements(ref views, comparison, ty) => {
                let [left, right] = views.each_ref().map(|it| self.element(it, ty, Mode::Read));
                Term::Elements {
                    sides: [left?, right?],
                    comparison,
                    ty,
                    negated: false,
                }
            }
            Condition::Not(inner) => {
                let mut term = self.term(inner, out)?;
                let (Term::Test(Test { negated, .. }) | Term::Elements { negated, .. }) = &mut term;
                *negated = !*negated;
                term
            }
            Condition::Join(junction, sides, _) => {
                let [first, second] = sides.each_ref().map(|it| self.term(it, out));
                Term::Test(self.join(*junction, [first?, second?], out))
            }
            Condition::TooLarge => {
                self.refuse(
                    format!(
                        "a condition has more than {} operations",
                        limits::EXPRESSION
                    ),
                    "let a kernel work it out, and test the element that it writes",
                );
                return None;
            }
        })
    }

    fn join(
        &mut self,
        junction: Junction,
        terms: [Term; 2],
        out: &mut Vec<Statement>,
    ) -> Test<Span> {
        let result = self.word("condition", Type::U32);
        let mut args = vec![pointer(result.clone(), Mode::Write)];
        args.extend(terms.into_iter().flat_map(Term::args));
        args.push(number((junction == Junction::Or).into()));
        self.inside_region("compare", |this| {
            this.launch_own(&this.steering().compare, args, out)
        });
        Test::nonzero(result, Type::U32)
    }

    pub fn steering(&self) -> &'a SteeringKernels {
        (self.provided.steering.as_ref()).expect("the description has asked for these kernels")
    }

    /// Adds a launch of one thread at the current origin.
    pub fn launch_own(
        &self,
        kernel: &Arc<dyn Kernel>,
        args: Vec<Arg<Span>>,
        out: &mut Vec<Statement>,
    ) {
        let launch = Launch {
            kernel: kernel.clone(),
            shape: one_block(1),
            args,
            indirect: Vec::new(),
            source: LaunchSource::Written,
        };
        out.push(Statement::Step(self.at, Step::Launch(launch.into())));
    }
}
