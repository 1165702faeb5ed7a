//! GPUs as the user names them, and which entries run on them.

use std::fmt;
use std::str::FromStr;

use anyhow::ensure;

use crate::formats::entry_id::EntryId;
use crate::formats::kernel;

/// Each generic target, and the processors that LLVM's AMDGPU guide lists for it.
const GENERIC_TARGETS: &[(&str, &[&str])] = &[
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx940", "gfx941", "gfx942", "gfx950"]),
    ("gfx10-1-generic", &["gfx1010", "gfx1011", "gfx1012", "gfx1013"]),
    ("gfx10-3-generic", &["gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036"]),
    ("gfx11-generic", &["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"]),
    ("gfx12-generic", &["gfx1200", "gfx1201"]),
    ("gfx12-5-generic", &["gfx1250", "gfx1251"]),
];
/// From before generic targets, or left out of them on purpose. For any other, a later LLVM may know better than we do.
const WITHOUT_GENERIC: &[&str] = &["gfx6", "gfx7", "gfx8", "gfx908", "gfx90a"];

/// A processor, and perhaps some of its settings: `gfx90a` or `gfx90a:xnack+`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub processor: String,
    pub features: Vec<String>,
}

impl FromStr for Gpu {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut parts = text.trim().split(':').map(str::to_ascii_lowercase);
        let gpu = Self { processor: parts.next().unwrap_or_default(), features: parts.collect() };
        let is_feature = |feature: &String| matches!(feature.strip_suffix(['+', '-']), Some("xnack" | "sramecc"));
        ensure!(
            !gpu.processor.is_empty() && gpu.features.iter().all(is_feature),
            "expected a GPU such as gfx90a or gfx90a:xnack+"
        );
        Ok(gpu)
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.processor)?;
        self.features.iter().try_for_each(|feature| write!(f, ":{feature}"))
    }
}

impl Gpu {
    /// What an entry is for. Code for no one processor goes by its architecture, such as `spir64`.
    pub fn of(id: &EntryId) -> Self {
        let processor = match id.processor.as_str() {
            _ if id.is_host() => "host",
            "" => id.architecture(),
            processor => processor,
        };
        Self { processor: processor.to_owned(), features: id.features.clone() }
    }

    pub fn is_known(&self) -> bool {
        kernel::is_known_processor(&self.processor)
    }

    pub fn is_generic(&self) -> bool {
        self.processor.ends_with("-generic")
    }

    /// Whether this is one processor or family, rather than SPIR-V, the host or something that we cannot place.
    pub fn is_specific(&self) -> bool {
        self.processor.starts_with("gfx") || self.processor.starts_with("sm_")
    }

    /// The same processor, with no setting that the other rules out.
    pub fn matches(&self, other: &Self) -> bool {
        self.processor == other.processor && self.agrees_with(other)
    }

    fn agrees_with(&self, other: &Self) -> bool {
        let name = |feature: &str| feature.trim_end_matches(['+', '-']).to_owned();
        self.features
            .iter()
            .all(|ours| other.features.iter().all(|theirs| ours == theirs || name(ours) != name(theirs)))
    }

    /// Whether code for this target may run on `gpu`. In doubt it may, since the answer decides what is deleted.
    pub fn may_serve(&self, gpu: &Self) -> bool {
        if !self.is_generic() || gpu.is_generic() {
            return !self.is_specific() || self.matches(gpu);
        }
        let name = gpu.processor.as_str();
        let is_placed = WITHOUT_GENERIC.iter().any(|old| name.starts_with(old))
            || GENERIC_TARGETS.iter().any(|(_, members)| members.contains(&name));
        let members = GENERIC_TARGETS.iter().find(|(generic, _)| *generic == self.processor);
        let is_member = match members {
            Some((_, members)) if is_placed => members.contains(&name),
            _ => name.starts_with(self.processor.split('-').next().unwrap_or_default()),
        };
        is_member && self.agrees_with(gpu)
    }
}
