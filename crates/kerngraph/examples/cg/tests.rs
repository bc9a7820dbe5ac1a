use kerngraph::DeviceOptions;

use super::*;

const SYMMETRIC: &str =
    "%%MatrixMarket matrix coordinate real symmetric\n3 3 4\n1 1 4\n2 1 -1\n2 2 5\n3 3 2\n";

fn refusal<T>(result: Result<T>) -> String {
    format!("{:#}", result.err().expect("it should be refused"))
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let general = SYMMETRIC.replace("symmetric\n3 3 4", "general\n3 3 5\n1 2 -1");
    for text in [
        SYMMETRIC.to_owned(),
        general.replace("3 3 5\n1 2 -1", "3 3 6\n1 2 -3\n1 2 2"),
        general,
        SYMMETRIC.replace("4\n1 1 4\n2 1 -1", "6\n1 1 3\n2 1 -3\n1 1 1\n2 1 2"),
        SYMMETRIC.replace("2 1 -1", "1 2 -1"),
        format!("\u{feff}{SYMMETRIC}"),
        SYMMETRIC.to_uppercase(),
        SYMMETRIC.trim_end().to_owned(),
        SYMMETRIC.replace("real", "integer"),
        SYMMETRIC.replace(' ', " \t"),
        SYMMETRIC.replace('\n', "\r\n"),
        SYMMETRIC.replace('\n', "\r"),
        SYMMETRIC.replace('\n', "\n\n  % a remark\n \n"),
    ] {
        let a = Matrix::parse(&text).unwrap();
        assert_eq!(a.times(&[1.0, 10.0, 100.0]), [-6.0, 49.0, 200.0], "{text}");
        assert_eq!(a.inverse_diagonal, [0.25, 0.2, 0.5], "{text}");
    }
}

#[test]
fn a_file_that_cannot_be_solved_is_refused_with_the_cause() {
    for (from, to, cause) in [
        (SYMMETRIC, " \n", "empty"),
        ("%%MatrixMarket", "", "does not begin like"),
        ("coordinate", "array", "coordinate format"),
        ("real", "complex", "\"complex\" matrix"),
        ("real", "pattern", "\"pattern\" matrix"),
        ("symmetric", "skew-symmetric", "needs a symmetric"),
        ("symmetric", "general", "(2, 1) is -1 and its mirror is 0"),
        ("3 3 4", "3 4 4", "3 by 4"),
        ("3 3 4", "3 3", "line 2"),
        ("3 3 4", "3 3 3", "promises 3 entries and 4 follow"),
        ("3 3 4", "3 3 99999999999999", "cut short"),
        ("3 3 4", "99999999999 99999999999 4", "zero on the diagonal"),
        (
            "3 3 4",
            "3 3 5\n1 2 -1",
            "(1, 2) and its mirror are both listed",
        ),
        ("1 1 4", "0 1 4", "line 3"),
        ("2 2 5", "2 2 5,0", "line 5"),
        ("2 2 5", "2 2 nan", "(2, 2) is NaN"),
        ("2 2 5", "2 2 0", "diagonal is 0 in row 2"),
        ("2 2 5", "3 1 1", "diagonal is 0 in row 2"),
        ("2 2 5", "2 2 -5", "not positive definite"),
        ("2 1 -1", "7 1 -1", "(7, 1) is outside"),
    ] {
        let message = refusal(Matrix::parse(&SYMMETRIC.replace(from, to)));
        assert!(message.contains(cause), "{to:?}: {message}");
    }
    let message = refusal(Matrix::read("no such file.mtx".as_ref()));
    assert!(message.contains("no such file.mtx"), "{message}");
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    for end in 0..SYMMETRIC.trim_end().len() {
        assert!(Matrix::parse(&SYMMETRIC[..end]).is_err(), "{end} bytes");
    }
}

fn solves_and_says_why_not(device: &Device) {
    // SciPy's `cg` takes 50 iterations.
    let poisson = Matrix::poisson(24).unwrap();
    let solution = solve(device, &poisson, 1000, None).unwrap();
    assert!(solution.iterations.abs_diff(50) <= 1);
    assert!(solution.true_residual <= TOLERANCE);
    let again = solve(device, &poisson, 1000, None).unwrap();
    assert_eq!(again.true_residual, solution.true_residual);

    let with = |from, to| Matrix::parse(&SYMMETRIC.replace(from, to)).unwrap();
    // The preconditioner is the inverse of a diagonal matrix.
    let diagonal = with("2 1 -1", "2 1 0");
    assert_eq!(solve(device, &diagonal, 30, None).unwrap().iterations, 1);

    for (a, cause) in [
        (poisson, "after 30 iterations"),
        (with("2 1 -1", "2 1 -9"), "not positive definite"),
        (with("2 2 5", "2 2 1e300"), "needs scaling"),
    ] {
        let message = refusal(solve(device, &a, 30, None));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn on_the_reference_executor() {
    solves_and_says_why_not(&Device::reference());
    solves_and_says_why_not(&DeviceOptions::reference().driver_cap(11, 4).open().unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu() {
    solves_and_says_why_not(&Device::cuda(0).unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn an_old_driver_gives_the_same_bits() {
    let a = Matrix::poisson(400).unwrap();
    let devices = [
        DeviceOptions::cuda(0),
        DeviceOptions::cuda(0).driver_cap(11, 4),
    ];
    let [new, old] =
        devices.map(|device| solve(&device.open().unwrap(), &a, 10_000, None).unwrap());
    assert_eq!(new.iterations, old.iterations);
    assert_eq!(new.true_residual, old.true_residual);
}

#[test]
fn a_profile_has_each_iteration_and_changes_nothing() {
    let (device, a) = (Device::reference(), Matrix::poisson(8).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let [plain, profiled] =
        [None, Some(folder.path())].map(|to| solve(&device, &a, 100, to).unwrap());
    assert_eq!(plain.true_residual, profiled.true_residual);
    let trace = std::fs::read_to_string(folder.path().join("trace.json")).unwrap();
    assert_eq!(
        trace.matches(r#""descend""#).count() as u64,
        plain.iterations
    );
}
