//! What is known of how a value differs between the threads of a block.

/// The threads that agree on a value, or that take a path together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Agreement {
    Block,
    Warp,
    None,
}

/// The remainder of an integer by 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LowBits {
    Zero,
    /// The thread's lane. `small` says that the integer is not negative.
    Lane {
        small: bool,
    },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Uniformity {
    /// Who agrees on the value, apart from a lane in its low bits.
    pub rest: Agreement,
    pub low: LowBits,
}

impl Uniformity {
    pub const VARYING: Self = Self::plain(Agreement::None);

    pub const fn plain(rest: Agreement) -> Self {
        Self {
            rest,
            low: LowBits::Unknown,
        }
    }

    pub fn has_lane(self) -> bool {
        matches!(self.low, LowBits::Lane { .. })
    }

    pub fn agreement(self) -> Agreement {
        if self.has_lane() {
            Agreement::None
        } else {
            self.rest
        }
    }

    /// Who agrees on the value divided by 32.
    pub fn high_agreement(self) -> Agreement {
        self.rest.max(Agreement::Warp)
    }

    pub fn join(self, other: Self) -> Self {
        let rest = self.rest.max(other.rest);
        match (self.low, other.low) {
            (a, b) if a == b => Self { rest, low: a },
            (LowBits::Lane { .. }, LowBits::Lane { .. }) => Self {
                rest,
                low: LowBits::Lane { small: false },
            },
            _ => Self::plain(self.agreement().max(other.agreement())),
        }
    }

    pub fn add(self, other: Self) -> Self {
        let low = match (self.low, other.low) {
            (LowBits::Zero, LowBits::Zero) => LowBits::Zero,
            (LowBits::Zero, LowBits::Lane { .. }) | (LowBits::Lane { .. }, LowBits::Zero) => {
                LowBits::Lane { small: false }
            }
            _ => return Self::plain(self.agreement().max(other.agreement())),
        };
        Self {
            rest: self.rest.max(other.rest),
            low,
        }
    }

    pub fn multiply(self, other: Self) -> Self {
        let is_zero = self.low == LowBits::Zero || other.low == LowBits::Zero;
        Self {
            rest: self.agreement().max(other.agreement()),
            low: if is_zero {
                LowBits::Zero
            } else {
                LowBits::Unknown
            },
        }
    }
}
