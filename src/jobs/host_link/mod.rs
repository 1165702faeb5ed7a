//! Host links.
