//! The patterns of `--exclude`.

use std::path::Path;
use std::str::FromStr;

use glob::{MatchOptions, Pattern};

const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

/// A glob that matches the last components of a path, as in tar and rsync.
#[derive(Clone)]
pub struct ExcludePattern(Pattern);

impl FromStr for ExcludePattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let text = text.trim_start_matches("./").trim_end_matches('/');
        anyhow::ensure!(!text.is_empty(), "expected a pattern such as '*.a' or lib/llvm");
        Ok(Self(Pattern::new(text)?))
    }
}

/// Whether a pattern matches `path`, or a directory between it and `root`, both included.
pub fn is_excluded(patterns: &[ExcludePattern], root: &Path, path: &Path) -> bool {
    if patterns.is_empty() {
        return false;
    }
    // An absolute pattern matches however the user spelled the root.
    let [root, path] = [root, path].map(|path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
    path.ancestors().take_while(|ancestor| ancestor.starts_with(&root)).any(|ancestor| {
        let text = ancestor.to_string_lossy();
        let text = text.trim_end_matches(std::path::is_separator);
        let starts = text.match_indices(std::path::is_separator).map(|(separator, _)| separator + 1);
        let mut endings = [0].into_iter().chain(starts).map(|start| &text[start..]);
        endings.any(|ending| patterns.iter().any(|pattern| pattern.0.matches_with(ending, OPTIONS)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_components_from_the_root_down() {
        let matches = |pattern: &str| {
            is_excluded(&[pattern.parse().unwrap()], Path::new("opt/rocm/"), Path::new("opt/rocm/lib/llvm/libx.so.1"))
        };
        for pattern in
            ["libx.so*", "llvm", "llvm/", "./lib/llvm", "opt/rocm/lib/*", "lib/**/*.1", "rocm", "l[i]b?.so.1"]
        {
            assert!(matches(pattern), "{pattern}");
        }
        for pattern in ["libx.so", "x.so.1", "opt", "lib/*.1", "/lib", "LLVM"] {
            assert!(!matches(pattern), "{pattern}");
        }
    }
}
