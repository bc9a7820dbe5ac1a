//! Finds the device code that nvcc puts in a file. An inner crate of kerngraph, with no stable API.
//!
//! For each source file, nvcc writes a *fat binary*: the same kernels as machine code and as PTX, for
//! one or more architectures. Each of those is an [`Image`]. [`find`] lists the fat binaries of an
//! executable, a shared library, an object file, an archive or a `.fatbin` file.
//!
//! Listing reads only headers, and borrows from the file's bytes. An image is decompressed when it
//! is asked for, so a library with hundreds of MiB of PTX is cheap to list.
//!
//! An [`Index`] finds the fat binary that a loaded module was made from, and gives its PTX.
//!
//! NVIDIA does not document the format. What is assumed of it is in `container.rs`, and is tested on
//! nvcc's output. Whatever is not recognised is left out, and is never an error.

#![forbid(unsafe_code)]

mod container;
mod file;
mod image;
mod search;

pub use container::FatBinary;
pub use file::{Sections, cubin_kernels, find, is_container};
pub use image::{Architecture, Image, Kind, LARGEST_IMAGE, Scope};
pub use search::{Index, RunningCode, Unusable, one_of};
