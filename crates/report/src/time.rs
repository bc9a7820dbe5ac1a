//! A duration as text.

use std::fmt;
use std::time::Duration;

/// Three digits and a unit: `1.25 µs`.
#[derive(Clone, Copy, Debug)]
pub struct Time(pub Duration);

impl Time {
    pub fn of_nanos(nanoseconds: u64) -> Self {
        Self(Duration::from_nanos(nanoseconds))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match self.0.as_nanos() {
            nanos @ ..1000 => return write!(f, "{nanos} ns"),
            nanos @ ..999_500 => (nanos as f64 / 1e3, "µs"),
            nanos @ ..999_500_000 => (nanos as f64 / 1e6, "ms"),
            nanos => (nanos as f64 / 1e9, "s"),
        };
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        write!(f, "{value:.decimals$} {unit}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_three_digits_also_where_it_rounds_up() {
        let shown = [0, 999, 1250, 9996, 99_960, 999_600, 2_500_000_000_000]
            .map(|nanos| Time(Duration::from_nanos(nanos)).to_string());
        assert_eq!(
            shown,
            [
                "0 ns", "999 ns", "1.25 µs", "10.0 µs", "100 µs", "1.00 ms", "2500 s"
            ]
        );
    }
}
