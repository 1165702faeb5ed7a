//! The work itself: a typed request in, a typed result out.

pub mod bundler;
pub mod host_link;
pub mod link;
pub mod pack;
pub mod shrink;
