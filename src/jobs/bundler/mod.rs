//! Bundling, unbundling and listing.
