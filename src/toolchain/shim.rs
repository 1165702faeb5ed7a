//! The shim: a directory in which the tools that a build looks for are links to fatlink.
//!
//! ```text
//! DIR/      every tool name, for COMPILER_PATH and -B; the CMake files
//! DIR/bin/  for PATH: fatlink, the bundler, and only the linkers that are installed
//! ```
//!
//! Builds use any linker that they find on `PATH`, so `bin` offers none that fatlink could not forward to.
//! There is no `lld`: clang runs it for HIP's LTO links, to which we would add nothing.

use std::ffi::{OsStr, OsString};
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};

use super::find::{directories, named_rocms};
use super::identity::{is_shim_link, is_this_program, own_path, program_file};
use super::{BUNDLER, Caller, HOST_LINKERS, LLD, ROCM_TOOL_FOLDERS, WantedTool};
use crate::io::{AtPath, Output, quoted, replace_with_links};
use crate::settings::Settings;
use crate::sys::conventions::{DEFAULT_ROCM, LIST_SEPARATOR, LIST_SEPARATOR_NAME, cache_directory};
use crate::sys::files::{PROGRAM_LINKS_ARE_SYMBOLIC, link_program};

const CMAKE_FILES: [(&str, &str); 2] = [
    ("Fatlink.cmake", include_str!("../../cmake/Fatlink.cmake")),
    ("FatlinkConfig.cmake", include_str!("../../cmake/FatlinkConfig.cmake")),
];

/// A variable that a build needs, and how it relates to the value that the build would have had.
pub enum Assignment {
    Set(&'static str, OsString),
    Prepend(&'static str, OsString),
}

pub struct Shim {
    pub directory: PathBuf,
}

impl Shim {
    /// Makes or renews the shim. Builds may be using it meanwhile.
    pub fn create(directory: &Path) -> Result<Self> {
        let is_installed =
            |name: &&str| WantedTool::linker(name, &Settings::default()).find(&Caller::default()).is_ok();
        let on_path = linker_names().filter(is_installed).chain([BUNDLER, "fatlink"]);
        let shim = Self::with_links(directory, on_path.map(|name| Path::new("bin").join(name)))?;
        for (name, text) in CMAKE_FILES {
            // A newer time would make CMake configure again.
            let path = shim.directory.join(name);
            if fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
                Output::write_whole(&path, text.as_bytes())?;
            }
        }
        Ok(shim)
    }

    /// Makes only the part that gcc and clang look at.
    pub fn for_compilers(directory: &Path) -> Result<Self> {
        Self::with_links(directory, [].into_iter())
    }

    fn with_links(directory: &Path, further_links: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let directory = path::absolute(directory).at(directory)?;
        let fatlink = own_path()?;
        let names = linker_names().chain([BUNDLER]).map(PathBuf::from).chain(further_links);
        let links: Vec<_> =
            names.map(|name| directory.join(program_file(name))).filter(|path| *path != fatlink).collect();
        for path in &links {
            let is_free = path.symlink_metadata().is_err() || is_shim_link(path);
            ensure!(is_free, "{} is not a link to fatlink; use a separate directory for the shim", quoted(path));
        }
        links.iter().try_for_each(|path| link(path, &fatlink))?;
        Ok(Self { directory })
    }

    /// The variables that make gcc and clang find the shim.
    pub fn variables_for_compilers(&self, settings: &Settings) -> Result<Vec<Assignment>> {
        // Compiler caches know none of our settings, so a hash of them goes into a variable that each cache reads.
        let key = format!("settings-{}", short_hash(settings.output_key()));
        let key_for_ccache =
            (settings.output_key() != Settings::default().output_key()).then(|| self.directory.join(&key));
        ensure!(
            !self.directory.to_string_lossy().contains(LIST_SEPARATOR),
            "{} cannot go into PATH, since it has a {LIST_SEPARATOR_NAME}",
            quoted(&self.directory)
        );
        let compiler_path = env::join_paths([&self.directory].into_iter().chain(&key_for_ccache))?;
        Ok(vec![
            Assignment::Prepend("COMPILER_PATH", compiler_path),
            Assignment::Prepend("SCCACHE_C_CUSTOM_CACHE_BUSTER", format!("fatlink-{key}").into()),
        ])
    }

    /// The variables that make makefiles find the shim, and also Tensile where no ROCm is installed.
    pub fn variables_for_scripts(&self) -> [Assignment; 2] {
        [
            Assignment::Prepend("PATH", self.directory.join("bin").into()),
            Assignment::Set("TENSILE_ROCM_OFFLOAD_BUNDLER_PATH", self.directory.join(program_file(BUNDLER)).into()),
        ]
    }
}

impl Assignment {
    /// The variable, and its value for a child of this process.
    pub fn resolve(&self) -> (&'static str, OsString) {
        match self {
            Self::Set(name, value) => (name, value.clone()),
            Self::Prepend(name, first) => match env::var_os(name).filter(|rest| !rest.is_empty()) {
                Some(rest) => (name, [first.clone(), rest].join(OsStr::new(LIST_SEPARATOR))),
                None => (name, first.clone()),
            },
        }
    }
}

/// Whether an installed ROCm has a bundler or a linker, which Tensile prefers to any on `PATH`.
pub fn rocm_outranks_path() -> bool {
    let mut roots = named_rocms().chain(directories("TENSILE_ROCM_PATH")).chain(DEFAULT_ROCM.map(PathBuf::from));
    roots.any(|root| {
        root.join("llvm/bin").join(program_file(LLD)).exists()
            || ROCM_TOOL_FOLDERS.iter().any(|folder| root.join(folder).join(program_file(BUNDLER)).exists())
    })
}

/// The first shim among the entries of a variable such as `PATH`.
pub fn first_in(variable: &str) -> Option<PathBuf> {
    directories(variable).find(|directory| is_shim_link(&directory.join(program_file(BUNDLER))))
}

/// A directory that is the same on every run of this fatlink. CMake remembers the paths of the tools that it finds,
/// and ccache takes a new `COMPILER_PATH` for a new compiler.
pub fn usual_directory() -> Option<PathBuf> {
    Some(cache_directory()?.join("fatlink").join(format!("shim-{}", short_hash(own_path().ok()?))))
}

fn linker_names() -> impl Iterator<Item = &'static str> {
    HOST_LINKERS.into_iter().chain([LLD])
}

fn short_hash(text: impl AsRef<OsStr>) -> String {
    format!("{:08x}", xxhash_rust::xxh3::xxh3_64(text.as_ref().as_encoded_bytes()) >> 32)
}

/// Makes `path` a link to `target`, which is this program, with no moment at which an existing link is missing.
fn link(path: &Path, target: &Path) -> Result<()> {
    let directory = path.with_file_name("");
    fs::create_dir_all(&directory).at(&directory)?;
    let is_current = if PROGRAM_LINKS_ARE_SYMBOLIC {
        fs::read_link(path).is_ok_and(|current| current == target)
    } else {
        is_this_program(path)
    };
    if is_current {
        return Ok(());
    }
    replace_with_links(&[path], |link| link_program(target, link))
}
