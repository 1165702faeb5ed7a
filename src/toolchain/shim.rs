//! The shim: a directory in which the tools that a build looks for are links to fatlink.
//!
//! ```text
//! DIR/            every tool name, for COMPILER_PATH and -B; the CMake files
//! DIR/bin/        for PATH: fatlink, and the tools that would work, since builds take a name on PATH as an offer
//! DIR/rocm-HASH/  a view of an installed ROCm, for ROCM_PATH
//! ```
//!
//! There is no `lld`: clang runs it for HIP's LTO links, to which we would add nothing.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::find::{directories, is_fatlink};
use super::{BUNDLER, Caller, DEFAULT_ROCM, HOST_LINKERS, LLD, Wanted, rocm_view};
use crate::io::{AtPath, Output, quoted};
use crate::settings::Settings;

const CMAKE_FILES: [(&str, &str); 2] = [
    ("Fatlink.cmake", include_str!("../../cmake/Fatlink.cmake")),
    ("FatlinkConfig.cmake", include_str!("../../cmake/FatlinkConfig.cmake")),
];

/// A variable that a build needs, and how it relates to the value that the build would have had.
pub enum Setting {
    Set(&'static str, OsString),
    Prepend(&'static str, OsString),
}

pub struct Shim {
    directory: PathBuf,
    fatlink: PathBuf,
}

impl Shim {
    /// Makes or renews the shim. Builds may be using it meanwhile.
    pub fn create(directory: &Path) -> Result<Self> {
        let directory = path::absolute(directory).at(directory)?;
        let fatlink = env::current_exe().context("cannot tell where fatlink itself is")?;
        let bin = directory.join("bin");

        let mut links = Vec::from([BUNDLER, LLD, "fatlink"].map(|name| bin.join(name)));
        links.extend([BUNDLER, LLD].iter().chain(&HOST_LINKERS).map(|name| directory.join(name)));
        let installed = |name: &str| Wanted::linker(name, &Settings::default()).find(&Caller::default()).is_ok();
        links.extend(HOST_LINKERS.into_iter().filter(|name| installed(name)).map(|name| bin.join(name)));
        links.retain(|path| *path != fatlink);
        for path in &links {
            let free = path.symlink_metadata().is_err() || is_fatlink(path);
            ensure!(free, "{} is not fatlink's, and stays; give the shim a directory of its own", quoted(path));
        }

        create_directory(&bin)?;
        links.iter().try_for_each(|path| link(path, &fatlink))?;
        for (name, text) in CMAKE_FILES {
            // A newer time would make CMake configure again.
            let path = directory.join(name);
            if fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
                Output::write_whole(&path, text.as_bytes())?;
            }
        }
        Ok(Self { directory, fatlink })
    }

    /// What puts the shim in the way of clang, gcc and every version of Tensile.
    pub fn environment(&self, redirect_rocm: bool, ours: &Settings) -> Result<Vec<Setting>> {
        let colon = || format!("{} cannot go into PATH, since it has a colon", quoted(&self.directory));
        // ccache knows none of our variables but hashes this one, so it gets an entry that stands for them.
        let for_caches = ours.output_key().map(|key| self.directory.join(format!("settings-{}", short_hash(key))));
        let compiler_path = env::join_paths([&self.directory].into_iter().chain(&for_caches));
        let mut settings = vec![
            Setting::Prepend("COMPILER_PATH", compiler_path.with_context(colon)?),
            Setting::Prepend("PATH", self.directory.join("bin").into()),
            Setting::Set("TENSILE_ROCM_OFFLOAD_BUNDLER_PATH", self.directory.join(BUNDLER).into()),
        ];
        if !redirect_rocm {
            return Ok(settings);
        }
        // Tensile reaches PATH only after finding nothing under ROCM_PATH and the default prefix.
        let mut roots: Vec<_> = directories("ROCM_PATH").collect();
        if roots.iter().map(PathBuf::as_path).chain([Path::new(DEFAULT_ROCM)]).any(rocm_view::has_tools) {
            roots.resize(roots.len().max(1), DEFAULT_ROCM.into());
            roots[0] = self.view_of(&roots[0])?;
            settings.push(Setting::Set("ROCM_PATH", env::join_paths(roots)?));
        }
        if let Some(root) = env::var_os("TENSILE_ROCM_PATH").filter(|root| rocm_view::has_tools(root.as_ref())) {
            settings.push(Setting::Set("TENSILE_ROCM_PATH", self.view_of(root.as_ref())?.into()));
        }
        Ok(settings)
    }

    /// Moves what a build has installed into a view of ROCm to the ROCm that it was meant for.
    pub fn finish_installs(&self) -> Result<()> {
        // A build may well clean the shim away.
        let mut entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries.try_for_each(|entry| rocm_view::hand_over_installed_files(&entry.path()))
    }

    fn view_of(&self, root: &Path) -> Result<PathBuf> {
        let root = rocm_view::original(path::absolute(root).at(root)?);
        let view = self.directory.join(format!("rocm-{}", short_hash(&root)));
        rocm_view::create(&view, &root, &self.fatlink)?;
        Ok(view)
    }
}

impl Setting {
    /// The variable, and its value for a child of this process.
    pub fn resolve(&self) -> (&'static str, OsString) {
        match self {
            Self::Set(name, value) => (name, value.clone()),
            Self::Prepend(name, first) => match env::var_os(name).filter(|rest| !rest.is_empty()) {
                Some(rest) => (name, [first.clone(), rest].join(OsStr::new(":"))),
                None => (name, first.clone()),
            },
        }
    }
}

/// The first shim among the entries of a variable such as `PATH`.
pub fn first_in(variable: &str) -> Option<PathBuf> {
    directories(variable).find(|directory| is_fatlink(&directory.join(LLD)))
}

/// A directory that is the same on every run of this fatlink. CMake remembers the paths of the tools that it finds,
/// and ccache takes a new `COMPILER_PATH` for a new compiler.
pub fn usual_directory() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache =
        absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME").filter(|home| home.is_dir())?.join(".cache")))?;
    Some(cache.join("fatlink").join(format!("shim-{}", short_hash(env::current_exe().ok()?))))
}

fn short_hash(text: impl AsRef<OsStr>) -> String {
    format!("{:08x}", xxhash_rust::xxh3::xxh3_64(text.as_ref().as_bytes()) >> 32)
}

pub(super) fn create_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path).at(path)
}

/// Makes `path` a link to `target`, with no moment at which an existing link is missing.
pub(super) fn link(path: &Path, target: &Path) -> Result<()> {
    match symlink(target, path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            if fs::read_link(path).is_ok_and(|current| current == target) {
                return Ok(());
            }
            let draft = tempfile::Builder::new().make_in(path.with_file_name(""), |draft| symlink(target, draft));
            draft.at(path)?.persist(path).map_err(|failure| failure.error).at(path)
        }
        result => result.at(path),
    }
}
