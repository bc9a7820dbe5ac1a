//! One test program, so that nvcc builds each file once.

mod built;
