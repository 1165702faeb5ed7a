//! Device links.
