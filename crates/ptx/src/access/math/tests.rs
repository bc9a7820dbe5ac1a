use super::{Bounds, Inequalities, LinearForm, WorkBudget};

#[test]
fn the_solver_keeps_every_solution_and_is_usually_exact() {
    let (mut random, mut exact, mut empty) = (fastrand::Rng::with_seed(1), 0, 0);
    let rounds = 5000;
    for round in 0..rounds {
        let ranges = [(); 4].map(|()| Bounds::new(random.i128(-3..=0), random.i128(0..=4)));
        let mut form = || LinearForm {
            terms: Vec::from_iter((0..4).filter_map(|variable| {
                let size = [0, 1, 1, 3, 12][random.usize(..5)];
                Some((variable, random.i128(-size..=size))).filter(|term| term.1 != 0)
            })),
            constant: random.i128(-4..=4),
        };
        let (objective, forms) = (form(), [form(), form(), form()]);
        let rows = forms.map(|form| match random.u8(..4) {
            0 => (form, Bounds::exactly(0)),
            1 => (form, Bounds::at_least(0)),
            _ => (form, Bounds::new(0, random.i128(1..12))),
        });

        let mut system = Inequalities::new();
        for (form, bounds) in &rows {
            system.require(form, *bounds, &|at| ranges[at]);
        }
        let found = system.bounds_of(&objective, &|at| ranges[at], &WorkBudget::new(100_000));

        let solutions = (0..1 << 12).filter_map(|digits: i128| {
            let point = |at: usize| Bounds::exactly((digits >> (3 * at) & 7) - 3);
            let holds = (0..4).all(|at| ranges[at].contains(point(at)))
                && rows
                    .iter()
                    .all(|(form, bounds)| bounds.contains(form.bounds(point)));
            holds.then(|| objective.bounds(point))
        });
        let expected = solutions.reduce(Bounds::hull);
        let covers = expected.is_none_or(|all| found.is_some_and(|it| it.contains(all)));
        assert!(
            covers,
            "round {round}: {found:?} lacks some of {expected:?}"
        );
        exact += usize::from(found == expected);
        empty += usize::from(found.is_none());
    }
    assert!(
        exact > rounds * 3 / 4 && empty > rounds / 10,
        "{exact} exact, {empty} empty"
    );
}
