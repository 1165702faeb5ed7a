//! Whether the runtime that will load a file can read compressed device code.

use std::path::PathBuf;

use anyhow::Result;

use crate::formats::host::{self, Dependencies, Kind, Piece};
use crate::io::{AtPath, Input};
use crate::settings::{Release, Settings};

/// What is known about the runtimes beyond what a file says itself.
#[derive(Clone, Debug, Default)]
pub struct Runtimes {
    /// The oldest releases that must load the file, according to the user.
    pub rocm: Option<Release>,
    pub oneapi: Option<Release>,
    /// The `libamdhip64` and `libsycl` files that it is being linked against.
    pub linked: Vec<PathBuf>,
}

pub enum Support {
    /// This release and all later ones.
    From(Release),
    /// Each with the reason.
    Lacking(String),
    Unknown(String),
}

pub struct Supports {
    hip: Support,
    sycl: Support,
    /// Whether the file or the user names a ROCm at all.
    names_rocm: bool,
}

impl Supports {
    pub fn of(&self, piece: &Piece) -> &Support {
        if matches!(piece.kind, Kind::SyclImage { .. }) { &self.sycl } else { &self.hip }
    }

    /// Whether the file is meant for a ROCm that may be older than `release`.
    pub fn may_precede(&self, release: Release) -> bool {
        self.names_rocm && !matches!(self.hip, Support::From(oldest) if oldest >= release)
    }
}

struct Runtime {
    product: &'static str,
    option: &'static str,
    library: &'static str,
    first_reader: Release,
    /// The first release with this number in its library's name, and the first without it.
    releases_of: fn(u32) -> (Release, Release),
    /// The oldest release that has all of these.
    shown_by: fn(&Dependencies, &[u8]) -> Option<Release>,
}

const HIP: Runtime = Runtime {
    product: "ROCm",
    option: "--rocm",
    library: "libamdhip64",
    first_reader: Release(6, 2, 0),
    releases_of: |major| (Release(major, 0, 0), Release(major.saturating_add(1), 0, 0)),
    shown_by: |dependencies, _| {
        dependencies.versions.iter().filter_map(|name| name.strip_prefix("hip_")?.parse().ok()).max()
    },
};

const SYCL: Runtime = Runtime {
    product: "oneAPI",
    option: "--oneapi",
    library: "libsycl",
    first_reader: FIRST_SYCL_READER,
    // libsycl.so.7 is 2024, .8 is 2025 and .9 is 2026.
    releases_of: |major| (Release(major.saturating_add(2017), 0, 0), Release(major.saturating_add(2018), 0, 0)),
    // Its symbols have no versions, and the decoder's are hidden. This is the decoder's error message.
    shown_by: |_, library| memchr::memmem::find(library, b"ZSTD decompression context").map(|_| FIRST_SYCL_READER),
};
const FIRST_SYCL_READER: Release = Release(2025, 0, 1);

impl Runtimes {
    pub fn from_settings(settings: &Settings) -> Self {
        Self { rocm: settings.rocm, oneapi: settings.oneapi, linked: Vec::new() }
    }

    pub(super) fn supports(&self, file: &[u8]) -> Result<Supports> {
        let needs = host::dependencies(file)?;
        let linked = self.linked.iter().map(|path| {
            let library = Input::open(path)?;
            Ok((host::dependencies(&library).at(path)?, library))
        });
        let linked = linked.collect::<Result<Vec<_>>>()?;
        Ok(Supports {
            hip: HIP.support(&needs, self.rocm, &linked),
            sycl: SYCL.support(&needs, self.oneapi, &linked),
            names_rocm: self.rocm.is_some() || HIP.library_in(&needs).is_some(),
        })
    }
}

impl Runtime {
    fn support(&self, needs: &Dependencies, stated: Option<Release>, linked: &[(Dependencies, Input)]) -> Support {
        let Self { product, option, first_reader, .. } = *self;
        let linked = linked.iter().find(|(library, _)| self.library_in(library).is_some());
        let library = self.library_in(needs).or_else(|| self.library_in(&linked?.0));
        let mut proven = (self.shown_by)(needs, &[]);
        if let Some((name, major)) = library {
            let (first, after_last) = (self.releases_of)(major);
            if after_last <= first_reader {
                return Support::Lacking(format!("it needs {name}, which cannot read compressed code"));
            }
            proven = proven.max(Some(first));
        }
        // The user's word counts for more than the library at hand, and for less than what the file cannot do without.
        let at_hand = linked.and_then(|(dependencies, library)| (self.shown_by)(dependencies, library));
        match (proven.max(stated.or(at_hand)), library) {
            (Some(release), _) if release >= first_reader => Support::From(release),
            _ if let Some(stated) = stated => Support::Lacking(format!(
                "{product} {stated} cannot read compressed code; {first_reader} is the first that can"
            )),
            (_, Some((name, _))) => Support::Unknown(format!(
                "{name} reads compressed code only from {product} {first_reader}; name the oldest release with {option}"
            )),
            (_, None) => Support::Unknown(format!(
                "it does not say which {product} will load it; name the oldest release with {option} ({first_reader} or later)"
            )),
        }
    }

    /// The oldest of this runtime's libraries that is named, also as auditwheel renames it: `libsycl-1a2b3c4d.so.8.0.0`.
    fn library_in<'a>(&self, dependencies: &'a Dependencies) -> Option<(&'a str, u32)> {
        let numbered = dependencies.libraries.iter().filter_map(|path| {
            let name = path.rsplit('/').next()?;
            let (suffix, numbers) = name.strip_prefix(self.library)?.split_once(".so.")?;
            let is_hash = |hash: &str| hash.bytes().all(|byte| byte.is_ascii_hexdigit());
            let is_runtime = matches!(suffix, "" | "-preview") || suffix.strip_prefix('-').is_some_and(is_hash);
            Some((name, numbers.split('.').next()?.parse().ok().filter(|_| is_runtime)?))
        });
        numbered.min_by_key(|&(_, major)| major)
    }
}
