//! Progress bars, which show only on a terminal, and sizes as reports print them.

use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar on standard error that counts bytes, and clears itself when dropped.
pub fn bytes_bar(total: u64, doing: &'static str) -> ProgressBar {
    bar(total, doing, "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}")
}

/// The same for a count of things.
pub fn count_bar(total: u64, doing: &'static str) -> ProgressBar {
    bar(total, doing, "{msg} {wide_bar} {human_pos}/{human_len}")
}

fn bar(total: u64, doing: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates above are valid");
    ProgressBar::new(total).with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}

/// A size in decimal units, such as `9.6 MB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}
