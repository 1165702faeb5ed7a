//! Linked host files and the device code in them.
