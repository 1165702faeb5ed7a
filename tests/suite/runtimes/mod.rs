//! The real SYCL runtimes load what fatlink writes. `tests/cases/runtimes` does the same for HIP.

mod sycl;
