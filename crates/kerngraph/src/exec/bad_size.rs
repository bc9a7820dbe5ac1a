//! The device's report of a [size](crate::DeviceSize) that was out of range.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use kerngraph_plan::Layout;
use kerngraph_plan::diagnostic::Diagnostic;
use kerngraph_plan::ids::OriginId;
use kerngraph_plan::program::mailbox;

use super::mailbox::Mailbox;
use crate::error::{Error, ErrorKind};

#[derive(Clone, Copy, Debug)]
pub(super) struct BadSize {
    origin: OriginId,
    value: i128,
    most: u64,
}

/// The one report that runs share if they are in flight together. It is in the mailbox until they have
/// all ended and it is closed.
#[derive(Clone, Debug, Default)]
pub(super) struct SizeReport(Arc<OnceLock<Option<BadSize>>>);

impl SizeReport {
    /// Nobody may close it meanwhile.
    pub fn read(&self, mailbox: &Mailbox) -> Option<BadSize> {
        if let Some(closed) = self.0.get() {
            return *closed;
        }
        let word = |at: u64| (mailbox.counter(mailbox::BAD_SIZE + 8 * at)).load(Ordering::Acquire);
        let origin = OriginId::new(word(0).checked_sub(1)? as usize);
        let value = match word(2) {
            0 => word(1).into(),
            _ => (word(1) as i64).into(),
        };
        let most = word(3);
        Some(BadSize {
            origin,
            value,
            most,
        })
    }

    /// Keeps it for the runs that have it, which have ended, and becomes an empty one for later runs.
    pub fn close(&mut self, mailbox: &Mailbox) {
        let found = self.read(mailbox);
        std::mem::take(self).0.get_or_init(|| found);
        mailbox
            .counter(mailbox::BAD_SIZE)
            .store(0, Ordering::Release);
    }
}

impl BadSize {
    pub fn error(self, layout: &Layout) -> Error {
        let Self {
            origin,
            value,
            most,
        } = self;
        let diagnostic = Diagnostic::new(
            format!("a size on the device is {value}, and must be from 0 to its maximum of {most}"),
            "raise the maximum of the `DeviceSize`, or correct the step that writes the element",
        );
        let diagnostic =
            diagnostic.note("the outputs of the run are unspecified, and it can run again");
        Error::of_step(ErrorKind::InvalidInput, layout, origin, diagnostic)
    }
}
