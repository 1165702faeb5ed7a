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

/// Such as `9.64 MB -> 9.31 MB`, with enough digits to give the difference within a tenth.
pub fn size_change(before: u64, after: u64) -> String {
    let precise = |bytes: u64| {
        let thousands = bytes.max(1).ilog10() / 3;
        let unit = ["B", "kB", "MB", "GB", "TB", "PB", "EB"][thousands as usize];
        let last_digit = before.abs_diff(after).checked_ilog10().map(|power| power.saturating_sub(1));
        match last_digit.map(|power| (3 * thousands).saturating_sub(power)) {
            None | Some(0 | 1) => size(bytes),
            Some(decimals) if decimals == 3 * thousands => format!("{bytes} B"),
            Some(decimals) => format!("{:.*} {unit}", decimals as usize, bytes as f64 / 1000f64.powi(thousands as i32)),
        }
    };
    format!("{} -> {}", precise(before), precise(after))
}

#[cfg(test)]
mod tests {
    use super::size_change;

    #[test]
    fn a_change_shows_however_small_it_is() {
        assert_eq!(size_change(572_000_000, 93_000_000), "572.0 MB -> 93.0 MB");
        assert_eq!(size_change(9_640_000, 9_310_000), "9.64 MB -> 9.31 MB");
        assert_eq!(size_change(1_240_000_000, 1_236_000_000), "1.2400 GB -> 1.2360 GB");
        assert_eq!(size_change(5_000_000, 5_000_001), "5000000 B -> 5000001 B");
        assert_eq!(size_change(5_000_000, 5_000_000), "5.0 MB -> 5.0 MB");
        assert_eq!(size_change(2_000, 0), "2.0 kB -> 0 B");
    }
}
