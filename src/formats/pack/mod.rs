//! fatlink's own archive.
