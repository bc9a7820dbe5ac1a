//! What timed regions and profiles have measured, and the pictures of it.

pub mod benchmark;
pub mod book;
pub mod calibrate;
mod outline;
pub mod profile;
mod report;
pub mod statistics;
mod time;
pub mod timings;
mod trace;
