//! The flags of a device link.
