//! What a runtime can load. Every writer of device code asks [`Runtime::judge`], and so does `verify`.
//!
//! The only evidence of a runtime is what a file cannot start without, and the user's word. The library on the machine
//! that builds the file is none: a link against ROCm 6.3 gives a library that ROCm 6.1 opens too.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};

use super::bundle::MAGIC;
use super::compressed::Format;
use super::elf::Dependencies;
use super::entry_id::EntryId;

/// Older releases take the target of an entry of kind `hip` from its code.
const FIRST_ROCM_TO_READ_IDS: Release = Release(6, 0, 0);
/// 6.1 refuses it and 6.3 loads it. A fault is claimed only where it was seen.
const FIRST_ROCM_WITH_V6: Release = Release(6, 2, 0);
const FIRST_ROCM_WITH_GENERIC_CODE: Release = Release(6, 4, 0);
const FIRST_ROCM_TO_INFLATE: Release = Release(6, 2, 0);
/// ROCm 6.2 and 6.3 read no format 3, and ask a compressed bundle only for the very GPU that they run on. AMD's 6.4
/// finds no generic code there either.
const ROCM_7: Release = Release(7, 0, 0);
/// Releases from 2025.0.1 inflate too, but crash if threads do so at once, and miss functions in other libraries.
const FIRST_SAFE_ONEAPI: Release = Release(2025, 3, 0);
/// The HIP runtime shows comgr only this much of a plain bundle.
const VISIBLE_TABLE: usize = 4096;

/// Up to this release, the runtime on Windows is plain `amdhip64.dll`.
const LAST_UNNUMBERED_DLL: u32 = 5;

const HIP_TRIPLE: &str = "amdgcn-amd-amdhsa";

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

/// Whose runtime loads some device code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Hip,
    Sycl,
}

/// How device code lies in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// A code object or SYCL image as its compiler made it.
    Bare,
    PlainBundle,
    CompressedBundle(Format),
    CompressedImage,
}

/// Whether every release that must load a file is new enough. A reason reads well after "because".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Support {
    Certain,
    Unknown(String),
    Lacking(String),
}

pub struct Verdict {
    pub support: Support,
    /// What keeps even a runtime that is new enough from finding the code.
    pub flaw: Option<String>,
}

#[derive(Debug)]
struct Product {
    name: &'static str,
    option: &'static str,
    library: &'static str,
    /// What to add to the number in its library's name to get the release's.
    major_offset: u32,
    /// What precedes a release in the name of a symbol version, if it has such versions.
    version_prefix: Option<&'static str>,
    /// What precedes a release in the `.comment` of a file that its compiler made.
    comment_prefix: &'static str,
}

const HIP: Product = Product {
    name: "ROCm",
    option: "--rocm or FATLINK_ROCM",
    library: "libamdhip64",
    major_offset: 0,
    version_prefix: Some("hip_"),
    comment_prefix: " roc-",
};

const SYCL: Product = Product {
    name: "oneAPI",
    option: "--oneapi or FATLINK_ONEAPI",
    library: "libsycl",
    // libsycl.so.7 is 2024, .8 is 2025 and .9 is 2026.
    major_offset: 2017,
    version_prefix: None,
    comment_prefix: "DPC++/C++ Compiler ",
};

/// What is known of the releases that must load a file.
#[derive(Debug)]
pub struct Runtime {
    product: &'static Product,
    /// The oldest release, in the user's word.
    stated: Option<Release>,
    /// The oldest release that has all that the file needs.
    needed: Option<Release>,
    /// The library that the file needs, and the first major release that has it.
    library: Option<(String, u32)>,
    /// Only a hint for the user, since older releases may open the file too.
    built_with: Option<Release>,
}

impl Runtime {
    pub fn hip(file: &Dependencies, stated: Option<Release>) -> Self {
        Self::new(&HIP, file, stated)
    }

    pub fn sycl(file: &Dependencies, stated: Option<Release>) -> Self {
        Self::new(&SYCL, file, stated)
    }

    /// The HIP runtime of a bundle that is in no program yet.
    pub fn rocm(stated: Option<Release>) -> Self {
        Self::hip(&Dependencies::default(), stated)
    }

    fn new(product: &'static Product, file: &Dependencies, stated: Option<Release>) -> Self {
        let library = product.library_in(file);
        let versions = file.versions.iter().filter_map(|name| name.strip_prefix(product.version_prefix?)?.parse().ok());
        let needed = versions.chain(library.iter().map(|&(_, major)| Release(major, 0, 0))).max();
        let release_in =
            |comment: &String| comment.split_once(product.comment_prefix)?.1.split(' ').next()?.parse().ok();
        Self { product, stated, needed, library, built_with: file.comments.iter().filter_map(release_in).max() }
    }

    /// Whether this runtime loads entries with these IDs, spelled as they are stored, when they are stored in this way.
    pub fn judge(&self, storage: Storage, ids: &[&str]) -> Verdict {
        let support = match storage {
            // Beside other code, a generic entry costs an older runtime only the GPUs that it would have served.
            Storage::Bare | Storage::PlainBundle if is_all_generic(ids) => {
                self.support("generic code", FIRST_ROCM_WITH_GENERIC_CODE)
            }
            Storage::Bare | Storage::PlainBundle => Support::Certain,
            Storage::CompressedImage => self.support("compressed code safely", FIRST_SAFE_ONEAPI),
            Storage::CompressedBundle(Format::V1) => Support::Lacking("no HIP runtime reads format 1".to_owned()),
            Storage::CompressedBundle(format) => {
                let inflates = self.support("compressed code", FIRST_ROCM_TO_INFLATE);
                match ids.iter().find(|id| is_portable(id)) {
                    _ if matches!(inflates, Support::Lacking(_)) => inflates,
                    _ if format == Format::V3 => self.support("compressed format 3", ROCM_7),
                    Some(id) => {
                        let target = EntryId::parse(id).gpu();
                        self.support(&format!("compressed generic or SPIR-V code ({target})"), ROCM_7)
                    }
                    None => inflates,
                }
            }
        };
        Verdict { support, flaw: self.flaw(storage, ids) }
    }

    /// Whether this runtime loads code objects of this version.
    pub fn reads_code_object(&self, version: u32) -> Support {
        if version < 6 { Support::Certain } else { self.support("code object v6", FIRST_ROCM_WITH_V6) }
    }

    /// Whether ROCm 6 may load the file, which inflates every bundle of a program when it starts.
    pub fn may_inflate_at_start(&self) -> bool {
        self.library.as_ref().is_some_and(|&(_, major)| major < ROCM_7.0) || self.is_before(ROCM_7)
    }

    /// The user's word counts for less than what the file cannot do without.
    fn oldest(&self) -> Option<Release> {
        self.needed.max(self.stated)
    }

    fn is_before(&self, release: Release) -> bool {
        self.oldest().is_some_and(|oldest| oldest < release)
    }

    /// For something that releases read from `first` on.
    fn support(&self, what: &str, first: Release) -> Support {
        let Product { name: product, option, .. } = self.product;
        let hint = self.built_with.map(|release| format!(" (its .comment says that {product} {release} built it)"));
        let advice = format!("name the oldest release with {option}{}", hint.unwrap_or_default());
        match (&self.library, self.stated) {
            (Some((library, major)), _) if *major < first.0 => {
                Support::Lacking(format!("it needs {library}, which cannot read {what}"))
            }
            _ if self.oldest() >= Some(first) => Support::Certain,
            (_, Some(stated)) => Support::Lacking(format!(
                "{product} {stated} cannot read {what}; {product} {first} is the first that can"
            )),
            (Some((library, _)), None) => {
                Support::Unknown(format!("{library} reads {what} only from {product} {first}; {advice}"))
            }
            (None, None) => Support::Unknown(format!(
                "it does not say which {product} will load it, and {what} needs {first} or later; {advice}"
            )),
        }
    }

    fn flaw(&self, storage: Storage, ids: &[&str]) -> Option<String> {
        let is_plain = match storage {
            Storage::Bare | Storage::CompressedImage => return None,
            Storage::PlainBundle => true,
            Storage::CompressedBundle(_) => false,
        };
        let mut table_end = MAGIC.len() + size_of::<u64>();
        let has_gfx906 = ids.iter().any(|id| EntryId::parse(id).processor == "gfx906");
        ids.iter().find_map(|&stored| {
            let id = EntryId::parse(stored);
            table_end += 3 * size_of::<u64>() + stored.len();
            let flaw = if !is_plain && lacks_fields(stored) && !self.is_before(ROCM_7) {
                "ROCm 7.2 refuses a compressed bundle with an ID of so few fields".to_owned()
            } else if !is_plain && id.kind == "hcc" {
                "the runtime finds an entry of this kind only in a plain bundle".to_owned()
            } else if !id.is_hip() {
                return None;
            } else if is_plain && table_end > VISIBLE_TABLE {
                format!("lies beyond the {VISIBLE_TABLE} bytes of the table that the runtime reads")
            } else if !self.finds(stored, &id, is_plain) {
                format!("the runtime looks only for {}-{HIP_TRIPLE}--{}", id.kind, id.target_id())
            } else if id.processor == "gfx9-generic" && !has_gfx906 {
                "on gfx906, the runtime loads this code only from a bare code object".to_owned()
            } else {
                return None;
            };
            Some(format!("{stored}: {flaw}"))
        })
    }

    /// The runtime compares a plain bundle's IDs as text. A compressed one goes to LLVM's bundler, which parses them,
    /// and before ROCm 7 takes any environment or none.
    fn finds(&self, stored: &str, id: &EntryId, is_plain: bool) -> bool {
        let is_lenient = self.is_before(if is_plain { FIRST_ROCM_TO_READ_IDS } else { ROCM_7 });
        !id.architecture().starts_with("amdg")
            || has_environment(stored, id, "")
            || (!is_plain && has_environment(stored, id, "unknown"))
            || (is_lenient && id.triple().starts_with(HIP_TRIPLE) && (!is_plain || id.kind == "hip"))
    }
}

impl Product {
    /// The oldest of this runtime's libraries that is named.
    fn library_in(&self, file: &Dependencies) -> Option<(String, u32)> {
        let numbered = file.libraries.iter().filter_map(|path| {
            let name = path.rsplit('/').next()?;
            let number = self.shared_library_number(name).or_else(|| self.dll_number(&name.to_ascii_lowercase()))?;
            Some((name.to_owned(), number.saturating_add(self.major_offset)))
        });
        numbered.min_by_key(|&(_, major)| major)
    }

    /// Also as auditwheel renames it: `libsycl-1a2b3c4d.so.8.0.0`.
    fn shared_library_number(&self, name: &str) -> Option<u32> {
        let (suffix, numbers) = name.strip_prefix(self.library)?.split_once(".so.")?;
        numbers.split('.').next()?.parse().ok().filter(|_| suffix == "-preview" || is_hash_or_empty(suffix))
    }

    /// `amdhip64_7.dll`, also as delvewheel renames it: `amdhip64_7-1a2b3c4d.dll`.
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

impl Storage {
    pub fn is_bundle(self) -> bool {
        matches!(self, Self::PlainBundle | Self::CompressedBundle(_))
    }

    pub fn spellings<'a>(self, stored: impl Iterator<Item = &'a str>) -> Vec<String> {
        stored.map(|id| self.spelling(id)).collect()
    }

    /// The spelling of an ID to store in this way. Each kind of bundle forgives what the other does not: a plain one
    /// may have too few fields in its host's ID, and a compressed one may have `unknown` for its environment.
    pub fn spelling(self, stored: &str) -> String {
        let id = EntryId::parse(stored);
        let is_refused = match self {
            Self::PlainBundle => id.is_hip() && has_environment(stored, &id, "unknown"),
            Self::CompressedBundle(_) => lacks_fields(stored),
            Self::Bare | Self::CompressedImage => false,
        };
        if is_refused { id.to_string() } else { stored.to_owned() }
    }
}

/// Whether a stored ID has HIP's triple with this environment, to the letter.
fn has_environment(stored: &str, id: &EntryId, environment: &str) -> bool {
    stored.starts_with(&format!("{}-{HIP_TRIPLE}-{environment}-", id.kind))
}

/// Newer LLVM wants a kind and all four fields of a triple, if only empty ones.
fn lacks_fields(stored: &str) -> bool {
    stored.split('-').count() < 5
}

fn is_all_generic(ids: &[&str]) -> bool {
    let mut devices = ids.iter().map(|id| EntryId::parse(id)).filter(|id| !id.is_host()).peekable();
    devices.peek().is_some() && devices.all(|id| id.gpu().is_generic())
}

/// Whether an entry is for more than one processor.
fn is_portable(stored: &str) -> bool {
    let id = EntryId::parse(stored);
    id.gpu().is_generic() || id.architecture().starts_with("spirv")
}
