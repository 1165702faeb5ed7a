//! The releases of ROCm, oneAPI and CUDA, and the traces that they leave in a file.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};

use crate::formats::elf::Dependencies;

/// Up to this release, the runtime on Windows is plain `amdhip64.dll`.
const LAST_UNNUMBERED_DLL: u32 = 5;

/// A release of a runtime, such as ROCm `6.2` or oneAPI `2025.0.1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32, pub u32);

impl FromStr for Release {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Result<Vec<u32>, _> = text.split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major]) => Ok(Self(major, 0, 0)),
            Ok(&[major, minor]) => Ok(Self(major, minor, 0)),
            Ok(&[major, minor, patch]) => Ok(Self(major, minor, patch)),
            _ => bail!("expected a release number such as 6.2 or 2025.0.1"),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self(major, minor, 0) => write!(f, "{major}.{minor}"),
            Self(major, minor, patch) => write!(f, "{major}.{minor}.{patch}"),
        }
    }
}

/// How to tell the release of one vendor's runtime from a file, and what to call it in a message.
#[derive(Debug)]
pub struct Product {
    pub name: &'static str,
    /// How a user names a release.
    pub option: &'static str,
    library: &'static str,
    /// What to add to the number in its library's name to get the release's.
    major_offset: u32,
    /// What precedes a release in the name of a symbol version, if it has such versions.
    version_prefix: Option<&'static str>,
    /// What precedes a release in the `.comment` of a file that its compiler made.
    comment_prefix: Option<&'static str>,
}

pub const HIP: Product = Product {
    name: "ROCm",
    option: "--rocm or FATLINK_ROCM",
    library: "libamdhip64",
    major_offset: 0,
    version_prefix: Some("hip_"),
    comment_prefix: Some(" roc-"),
};

pub const SYCL: Product = Product {
    name: "oneAPI",
    option: "--oneapi or FATLINK_ONEAPI",
    library: "libsycl",
    // libsycl.so.7 is 2024, .8 is 2025 and .9 is 2026.
    major_offset: 2017,
    version_prefix: None,
    comment_prefix: Some("DPC++/C++ Compiler "),
};

pub const CUDA: Product = Product {
    name: "CUDA",
    option: "--cuda or FATLINK_CUDA",
    library: "libcudart",
    major_offset: 0,
    version_prefix: None,
    comment_prefix: None,
};

impl Product {
    /// The releases that the symbol versions of a file need.
    pub fn versions_in(&self, file: &Dependencies) -> impl Iterator<Item = Release> {
        file.versions.iter().filter_map(|name| name.strip_prefix(self.version_prefix?)?.parse().ok())
    }

    /// The newest release whose compiler left a comment in the file.
    pub fn compiler_of(&self, file: &Dependencies) -> Option<Release> {
        let release_in = |comment: &String| comment.split_once(self.comment_prefix?)?.1.split(' ').next()?.parse().ok();
        file.comments.iter().filter_map(release_in).max()
    }

    /// The oldest of this runtime's libraries that the file needs, and the first major release that has it.
    pub fn library_in(&self, file: &Dependencies) -> Option<(String, u32)> {
        let numbered = file.libraries.iter().filter_map(|path| {
            let name = path.rsplit('/').next()?;
            let number = self.shared_library_number(name).or_else(|| self.dll_number(&name.to_ascii_lowercase()))?;
            Some((name.to_owned(), number.saturating_add(self.major_offset)))
        });
        numbered.min_by_key(|&(_, major)| major)
    }

    /// Reads `libsycl.so.8`, also as auditwheel renames it: `libsycl-1a2b3c4d.so.8.0.0`.
    fn shared_library_number(&self, name: &str) -> Option<u32> {
        let (suffix, numbers) = name.strip_prefix(self.library)?.split_once(".so.")?;
        numbers.split('.').next()?.parse().ok().filter(|_| suffix == "-preview" || is_hash_or_empty(suffix))
    }

    /// Reads `amdhip64_7.dll`, also as delvewheel renames it: `amdhip64_7-1a2b3c4d.dll`.
    fn dll_number(&self, name: &str) -> Option<u32> {
        let rest = name.strip_suffix(".dll")?.strip_prefix(self.library.strip_prefix("lib")?)?;
        let (number, suffix) = rest.split_at(rest.find('-').unwrap_or(rest.len()));
        let number = if number.is_empty() { Some(LAST_UNNUMBERED_DLL) } else { number.strip_prefix('_')?.parse().ok() };
        number.filter(|_| is_hash_or_empty(suffix))
    }
}

fn is_hash_or_empty(suffix: &str) -> bool {
    suffix.is_empty() || suffix.strip_prefix('-').is_some_and(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
