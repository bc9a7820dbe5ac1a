//! Intervals of integers. Arithmetic that overflows widens them.

/// The integers from `lo` to `hi`, both included. An end at [`Bounds::INFINITY`] is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::access) struct Bounds {
    pub lo: i128,
    pub hi: i128,
}

impl Bounds {
    pub const INFINITY: i128 = 1 << 124;
    pub const ALL: Self = Self {
        lo: -Self::INFINITY,
        hi: Self::INFINITY,
    };

    pub fn new(lo: i128, hi: i128) -> Self {
        Self {
            lo: lo.clamp(-Self::INFINITY, Self::INFINITY - 1),
            hi: hi.clamp(1 - Self::INFINITY, Self::INFINITY),
        }
    }

    pub fn exactly(value: i128) -> Self {
        Self::new(value, value)
    }

    pub fn at_least(lo: i128) -> Self {
        Self::new(lo, Self::INFINITY)
    }

    pub fn at_most(hi: i128) -> Self {
        Self::new(-Self::INFINITY, hi)
    }

    pub fn lower(self) -> Option<i128> {
        (self.lo > -Self::INFINITY).then_some(self.lo)
    }

    pub fn upper(self) -> Option<i128> {
        (self.hi < Self::INFINITY).then_some(self.hi)
    }

    fn from_ends(lo: Option<i128>, hi: Option<i128>) -> Self {
        Self::new(lo.unwrap_or(i128::MIN), hi.unwrap_or(i128::MAX))
    }

    pub fn is_empty(self) -> bool {
        self.lo > self.hi
    }

    pub fn single(self) -> Option<i128> {
        (self.lo == self.hi).then_some(self.lo)
    }

    pub fn contains(self, other: Self) -> bool {
        self.lo <= other.lo && other.hi <= self.hi
    }

    pub fn intersects(self, other: Self) -> bool {
        !self.intersection(other).is_empty()
    }

    pub fn intersection(self, other: Self) -> Self {
        Self {
            lo: self.lo.max(other.lo),
            hi: self.hi.min(other.hi),
        }
    }

    pub fn hull(self, other: Self) -> Self {
        Self {
            lo: self.lo.min(other.lo),
            hi: self.hi.max(other.hi),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        let sum = |a: Option<i128>, b: Option<i128>| Some(a? + b?);
        Self::from_ends(
            sum(self.lower(), other.lower()),
            sum(self.upper(), other.upper()),
        )
    }

    pub fn shifted(self, by: i128) -> Self {
        self.plus(Self::exactly(by))
    }

    pub fn times(self, factor: i128) -> Self {
        let product = |end: Option<i128>| match (i64::try_from(end?), i64::try_from(factor)) {
            (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
            _ => end?.checked_mul(factor),
        };
        match factor {
            0 => Self::exactly(0),
            1 => self,
            2.. => Self::from_ends(product(self.lower()), product(self.upper())),
            _ => Self::from_ends(product(self.upper()), product(self.lower())),
        }
    }

    /// The quotients by a positive divisor, rounded down.
    pub fn quotients(self, divisor: i128) -> Self {
        let floor = |end: i128| end.div_euclid(divisor);
        Self::from_ends(self.lower().map(floor), self.upper().map(floor))
    }

    /// The integers whose products with `factor` are inside. The factor is not 0.
    pub fn preimage(self, factor: i128) -> Self {
        match factor {
            1 => self,
            ..=-1 => self.times(-1).preimage(-factor),
            _ => Self::from_ends(
                self.lower().map(|lo| -(-lo).div_euclid(factor)),
                self.upper().map(|hi| hi.div_euclid(factor)),
            ),
        }
    }
}
