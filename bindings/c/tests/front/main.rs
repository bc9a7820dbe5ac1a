//! The C and C++ front as its users meet it: programs that are built against an installed prefix.

mod built;
mod gpu;
mod installed;
mod project;
