//! The real HIP and SYCL runtimes judge what fatlink writes.

mod hip;
mod sycl;
