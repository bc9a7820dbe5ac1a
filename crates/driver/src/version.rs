//! Versions of the driver and of NVRTC.

use std::{fmt, str::FromStr};

use kerngraph_plan::features::OLDEST_DRIVER;

use crate::Error;

/// A CUDA version, such as 12.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The number before the dot.
    pub major: u32,
    /// The number after the dot.
    pub minor: u32,
}

impl Version {
    /// The oldest driver that is supported.
    pub const MINIMUM: Self = Self::new(OLDEST_DRIVER.0, OLDEST_DRIVER.1);

    /// The version `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The newest NVRTC that suits this driver and a GPU of this architecture, such as 90. NVRTC 13
    /// no longer compiles for Volta, which a driver for CUDA 13 still runs.
    pub fn newest_compiler_for(self, architecture: u32) -> Self {
        match architecture {
            ..75 => self.min(Self::new(12, 9)),
            _ => self,
        }
    }

    /// From the driver's encoding, in which 12.4 is 12040.
    pub(crate) const fn from_number(number: u32) -> Self {
        Self::new(number / 1000, number % 1000 / 10)
    }

    pub(crate) const fn number(self) -> u32 {
        self.major * 1000 + self.minor * 10
    }
}

impl From<(u32, u32)> for Version {
    fn from((major, minor): (u32, u32)) -> Self {
        Self::new(major, minor)
    }
}

impl From<Version> for (u32, u32) {
    fn from(version: Version) -> Self {
        (version.major, version.minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.trim()
            .split_once('.')
            .and_then(|(major, minor)| Some(Self::new(major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| {
                Error::InvalidInput(format!(
                    "{text:?} is no CUDA version: write major.minor, as in 12.4"
                ))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volta_gets_a_compiler_that_knows_it() {
        let newest = |major, sm| Version::new(major, 0).newest_compiler_for(sm).major;
        assert_eq!(
            [newest(13, 70), newest(11, 70), newest(13, 75)],
            [12, 11, 13]
        );
    }

    #[test]
    fn versions_parse_print_and_order_by_number() {
        let version: Version = "12.10".parse().unwrap();
        assert_eq!(version.to_string(), "12.10");
        assert!(Version::new(12, 9) < version && version < Version::new(13, 0));
        assert_eq!(Version::from_number(version.number()), version);
        for bad in ["", "12", "12.", "12.4.1", "-1.0", "99999999999.0"] {
            assert!(bad.parse::<Version>().is_err(), "{bad}");
        }
    }
}
