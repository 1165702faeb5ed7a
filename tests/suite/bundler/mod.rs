//! Tests of bundler.
