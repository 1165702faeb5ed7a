//! Packing and unpacking trees.
