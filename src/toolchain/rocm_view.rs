//! A ROCm installation as Tensile should see it: the same, but for the bundler and the linker.
//!
//! Tensile prefers the tools under `ROCM_PATH` to those on `PATH`, and its CMake glue has no option for them. Putting
//! the shim first in `ROCM_PATH` would do for Tensile, but clang, hipcc and CMake take that variable for one directory.
//! So the view is a directory of links to everything in the real root.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::find::is_fatlink;
use super::shim::{create_directory, link};
use super::{BUNDLER, LLD};
use crate::io::{AtPath, quoted};

/// The link from a view to the root that it shows.
const ORIGINAL: &str = ".fatlink-original";

/// The folders that hold our tools, parents first. Tensile tries `bin` before `lib/llvm/bin`, so `lib` stays one link.
const OWN_FOLDERS: [&str; 4] = ["", "bin", "llvm", "llvm/bin"];

/// Whether Tensile would take a bundler or a linker from this root.
pub fn has_tools(root: &Path) -> bool {
    let bundlers = ["bin", "llvm/bin", "lib/llvm/bin"].map(|folder| root.join(folder).join(BUNDLER));
    root.join("llvm/bin").join(LLD).exists() || bundlers.iter().any(|path| path.exists())
}

/// The installation that `root` is a view of, or else `root`.
pub fn original(root: PathBuf) -> PathBuf {
    fs::read_link(root.join(ORIGINAL)).unwrap_or(root)
}

/// Makes `view` show `root`, with `fatlink` in place of the two tools.
pub fn create(view: &Path, root: &Path, fatlink: &Path) -> Result<()> {
    let mut folders = Vec::from(OWN_FOLDERS.map(Path::new));
    let mut ours = vec![Path::new("bin").join(BUNDLER)];
    if root.join("llvm/bin").is_dir() {
        ours.extend([BUNDLER, LLD].map(|tool| Path::new("llvm/bin").join(tool)));
    } else {
        // Where this folder exists, hipcc expects clang in it.
        folders.retain(|folder| !folder.starts_with("llvm"));
    }
    for folder in &folders {
        create_directory(&view.join(folder))?;
        for entry in fs::read_dir(root.join(folder)).into_iter().flatten() {
            let entry = entry.at(&root.join(folder))?;
            let name = folder.join(entry.file_name());
            let is_installed_here = view.join(&name).symlink_metadata().is_ok_and(|found| !found.is_symlink());
            if !ours.contains(&name) && !folders.contains(&name.as_path()) && !is_installed_here {
                link(&view.join(name), &entry.path())?;
            }
        }
    }
    for name in ours {
        link(&view.join(name), fatlink)?;
    }
    link(&view.join(ORIGINAL), root)
}

/// Moves to the real root whatever is in `view` and is not of our making. Does nothing if it is no view.
pub fn hand_over_installed_files(view: &Path) -> Result<()> {
    let Ok(root) = fs::read_link(view.join(ORIGINAL)) else { return Ok(()) };
    let mut entries = WalkDir::new(view).min_depth(1).into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry.at(view)?;
        let name = entry.path().strip_prefix(view)?;
        let meant = root.join(name);
        let is_our_folder = entry.file_type().is_dir() && OWN_FOLDERS.map(Path::new).contains(&name);
        let is_our_link = fs::read_link(entry.path()).is_ok_and(|target| target == meant || target == root);
        if is_our_folder || is_our_link || is_fatlink(entry.path()) {
            continue;
        }
        if entry.file_type().is_dir() {
            entries.skip_current_dir();
        }
        create_directory(&meant.with_file_name(""))?;
        // The two may well be on different file systems.
        let moved = duct::cmd!("mv", "-fT", "--", entry.path(), &meant).run();
        moved.with_context(|| {
            format!("the build installed {}, which belongs in {}", quoted(entry.path()), quoted(&root))
        })?;
    }
    Ok(())
}
