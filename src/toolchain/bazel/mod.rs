//! Putting fatlink into a Bazel workspace, as a declared input of the actions that run it.
//!
//! ```text
//! WORKSPACE               gains two lines, which register the toolchain
//! .fatlink/toolchain.bzl  wraps the toolchain that Bazel finds by itself
//! .fatlink/link.bzl       the rule of //.fatlink:link, a dependency that does the same for links with any toolchain
//! .fatlink/fatlink        a copy of fatlink with stored settings
//! .fatlink/ld.fatlink     a link to it
//! ```
//!
//! Bazel sends an action's inputs to its sandbox or worker, and hashes them for its key. So a worker needs nothing
//! installed, and no cache can mix the outputs of different versions or settings.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::stored::{StoredData, StoredSettings};
use crate::io::{AtPath, Output, quoted, replace_with_links};
use crate::sys::files::{self, PROGRAM_LINKS_ARE_SYMBOLIC};

/// Bazel reads the first of these that exists.
const WORKSPACE_FILES: [&str; 2] = ["WORKSPACE.bazel", "WORKSPACE"];
const OTHER_ROOT_FILES: [&str; 2] = ["MODULE.bazel", "REPO.bazel"];
const WORKSPACE_LINES: [&str; 2] = [r#"load("//.fatlink:toolchain.bzl", "fatlink_toolchain")"#, "fatlink_toolchain()"];

const PACKAGE: &str = ".fatlink";
const PROGRAM: &str = "fatlink";
const LINKER: &str = "ld.fatlink";
const TEXT_FILES: [(&str, &str); 3] = [
    ("BUILD.bazel", include_str!("BUILD.in")),
    ("link.bzl", include_str!("link.bzl")),
    ("toolchain.bzl", include_str!("toolchain.bzl")),
];

pub struct Workspace {
    pub root: PathBuf,
}

impl Workspace {
    /// The workspace that `directory` is in.
    pub fn around(directory: &Path) -> Result<Self> {
        ensure!(PROGRAM_LINKS_ARE_SYMBOLIC, "Bazel workspaces are not supported on this system; use `fatlink divert`");
        let absolute = fs::canonicalize(directory).at(directory)?;
        let is_root =
            |root: &&Path| WORKSPACE_FILES.iter().chain(&OTHER_ROOT_FILES).any(|name| root.join(name).is_file());
        let root = absolute.ancestors().find(is_root);
        let root = root.with_context(|| format!("{} is not in a Bazel workspace", quoted(&absolute)))?;
        Ok(Self { root: root.to_owned() })
    }

    /// The settings that an earlier [`Workspace::install`] stored.
    pub fn stored_settings(&self) -> StoredSettings {
        StoredData::of_file(&self.file(PROGRAM)).unwrap_or_default().settings
    }

    pub fn install(&self, settings: &StoredSettings) -> Result<()> {
        let program = StoredData { settings: settings.clone(), replaced: None }.configured_program()?;
        let package = self.root.join(PACKAGE);
        fs::create_dir_all(&package).at(&package)?;
        let mut output = Output::create_anew(&self.file(PROGRAM), 0o777)?;
        output.fill(&program[..])?;
        output.commit()?;
        replace_with_links(&[self.file(LINKER)], |link| files::symlink(PROGRAM.as_ref(), link))?;
        for (name, text) in TEXT_FILES {
            Output::write_whole(&self.file(name), text.as_bytes())?;
        }
        self.end_workspace_file_with(&WORKSPACE_LINES)
    }

    /// Removes what [`Workspace::install`] wrote, and nothing else.
    pub fn uninstall(&self) -> Result<()> {
        self.end_workspace_file_with(&[])?;
        for path in TEXT_FILES.iter().map(|(name, _)| *name).chain([LINKER, PROGRAM]).map(|name| self.file(name)) {
            if path.symlink_metadata().is_ok() {
                fs::remove_file(&path).at(&path)?;
            }
        }
        // The directory stays if the user has put files in it.
        let _ = fs::remove_dir(self.root.join(PACKAGE));
        Ok(())
    }

    /// A workspace that has only `MODULE.bazel` has none, and so gets no toolchain.
    pub fn workspace_file(&self) -> Option<PathBuf> {
        WORKSPACE_FILES.iter().map(|name| self.root.join(name)).find(|path| path.is_file())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.root.join(PACKAGE).join(name)
    }

    /// Removes fatlink's lines wherever they are, and appends these.
    fn end_workspace_file_with(&self, lines: &[&str]) -> Result<()> {
        let Some(path) = self.workspace_file() else { return Ok(()) };
        let old = fs::read(&path).at(&path)?;
        let is_users = |line: &&[u8]| WORKSPACE_LINES.iter().all(|ours| ours.as_bytes() != line.trim_ascii());
        let mut new = Vec::from_iter(old.split_inclusive(|&byte| byte == b'\n').filter(is_users)).concat();
        for line in lines {
            if new.last().is_some_and(|&byte| byte != b'\n') {
                new.push(b'\n');
            }
            new.extend([line, "\n"].concat().bytes());
        }
        if new == old { Ok(()) } else { Output::write_whole(&path, &new) }
    }
}
