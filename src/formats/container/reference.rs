//! Device code that a file registers but does not hold.

use std::sync::Arc;

/// Stands for one bundle, whose entries are members of other files.
pub struct Reference<'a> {
    /// All references of a file share this.
    pub search: Arc<SearchPath<'a>>,
    /// The number by which the other files know the bundle.
    pub number: u32,
}

/// Where a runtime looks for the other files.
pub struct SearchPath<'a> {
    /// The word for such a file in a message.
    pub noun: &'static str,
    /// The name by which those files know the file that refers to them.
    pub owner: &'a [u8],
    /// They are tried in order, and have `/` between their parts.
    /// Relative ones start at the directory that really holds the file.
    pub paths: Vec<&'a [u8]>,
    /// Its first occurrence in a path stands for any target ID.
    pub placeholder: &'static str,
}

impl Reference<'_> {
    /// The name of the member that holds its code.
    pub fn key(&self) -> Vec<u8> {
        [self.search.owner, format!("#{}", self.number).as_bytes()].concat()
    }
}

impl SearchPath<'_> {
    /// The number of the reference that has this key.
    pub fn number_in(&self, key: &[u8]) -> Option<u32> {
        let digits = str::from_utf8(key.strip_prefix(self.owner)?.strip_prefix(b"#")?).ok()?;
        digits.parse().ok().filter(|number: &u32| number.to_string() == digits)
    }
}
