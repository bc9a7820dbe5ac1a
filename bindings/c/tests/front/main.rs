//! The C and C++ front as its users meet it: programs that are built against an installed prefix.

mod built;
mod gpu;
mod installed;
mod project;

use std::sync::RwLock;

/// A test that measures time holds it for writing, and every other test on the GPU for reading.
static GPU_IN_USE: RwLock<()> = RwLock::new(());
