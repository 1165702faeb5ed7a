//! Inspecting and rewriting built files.
