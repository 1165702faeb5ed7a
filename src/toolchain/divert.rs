//! Putting fatlink in place of the bundler and `ld.lld` in a toolchain's own directory.
//!
//! ```text
//! DIR/ld.lld               a copy of fatlink, so that the directory works wherever it is mounted or sent
//! DIR/fatlink-real-ld.lld  the file or link that was there before
//! ```
//!
//! The real tool stays in the directory because it finds its libraries from there. Nothing else records what was
//! done, and at every moment the tool's name leads to a program that works. So a run that was killed, and an upgrade
//! that replaced our copy, both leave a state that the next run can read.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::identity::{is_copy_of_fatlink, is_fatlink, own_path, program_file};
use super::{BUNDLER, LLD};
use crate::io::{AtPath, quoted};
use crate::settings::{MeantTool, Role};
use crate::sys::conventions::program_name;
use crate::sys::files::{self, MAX_LINKS};

const TOOLS: [(&str, Role); 2] = [(BUNDLER, Role::Bundler), (LLD, Role::Linker)];
const KEPT_PREFIX: &str = "fatlink-real-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiversionState {
    Absent,
    /// The real tool has its name, and nothing is kept beside it.
    Real,
    /// fatlink has the name, and the real tool is kept beside it.
    Diverted,
    /// A real tool has the name again, and an older one still lies beside it.
    Upgraded,
    /// The name leads to fatlink by other means, such as a shim's link.
    LeadsToFatlink,
}

/// The two paths of one tool in a toolchain's directory.
pub struct ToolNames {
    pub tool: PathBuf,
    /// Where the real tool is kept while fatlink has its name.
    pub kept: PathBuf,
}

impl ToolNames {
    fn of(tool: PathBuf) -> Self {
        Self { kept: with_prefix(&tool, KEPT_PREFIX), tool }
    }

    /// Follows links from `path` to a tool that `divert` has touched. `path` may also be the kept file.
    pub fn behind(path: &Path) -> Option<Self> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let name = path.file_name()?.to_str()?;
            let names = Self::of(path.with_file_name(name.strip_prefix(KEPT_PREFIX).unwrap_or(name)));
            if exists(&names.kept) {
                return Some(names);
            }
            path = path.with_file_name(fs::read_link(&path).ok()?);
        }
        None
    }

    pub fn state(&self) -> Result<DiversionState> {
        let is_ours = is_fatlink(&self.tool) || is_copy_of_fatlink(&self.tool)?;
        Ok(match (exists(&self.tool), exists(&self.kept)) {
            (false, false) => DiversionState::Absent,
            (true, false) if is_ours => DiversionState::LeadsToFatlink,
            (true, false) => DiversionState::Real,
            (true, true) if !is_ours => DiversionState::Upgraded,
            // Where someone has deleted our copy, the kept tool is the only one left.
            (_, true) => DiversionState::Diverted,
        })
    }

    fn divert(&self, state: DiversionState) -> Result<()> {
        if matches!(state, DiversionState::Absent | DiversionState::LeadsToFatlink) {
            return Ok(());
        }
        let draft = self.draft();
        let replace = || {
            copy_program(&own_path()?, &draft).at(&draft)?;
            if state != DiversionState::Diverted {
                remove_if_there(&self.kept)?;
                // This gives a symbolic link a second name too, and does not follow it.
                fs::hard_link(&self.tool, &self.kept).at(&self.kept)?;
            }
            files::rename(&draft, &self.tool).at(&self.tool)
        };
        replace().inspect_err(|_| _ = fs::remove_file(&draft))
    }

    fn restore(&self, state: DiversionState) -> Result<()> {
        match state {
            DiversionState::Diverted => files::rename(&self.kept, &self.tool).at(&self.tool),
            DiversionState::Upgraded => remove_if_there(&self.kept),
            DiversionState::Absent | DiversionState::Real | DiversionState::LeadsToFatlink => Ok(()),
        }
    }

    /// The draft always has the same name, so that the next run clears away what a killed one left.
    fn draft(&self) -> PathBuf {
        with_prefix(&self.tool, ".fatlink-draft-")
    }
}

/// Diverts the tools in `directory`, or renews their copies of fatlink. Returns the state that each was found in.
pub fn divert(directory: &Path) -> Result<Vec<(ToolNames, DiversionState)>> {
    change_each_tool(directory, ToolNames::divert)
}

/// Gives the real tools their names back. Returns the state that each was found in.
pub fn undo(directory: &Path) -> Result<Vec<(ToolNames, DiversionState)>> {
    change_each_tool(directory, ToolNames::restore)
}

fn change_each_tool(
    directory: &Path,
    change: fn(&ToolNames, DiversionState) -> Result<()>,
) -> Result<Vec<(ToolNames, DiversionState)>> {
    let lock = files::open_directory(directory).at(directory)?;
    // NFS and Windows cannot lock a directory, which matters only if two of us run at once.
    let _ = lock.lock();
    let mut found = Vec::new();
    for (name, _) in TOOLS {
        let names = ToolNames::of(directory.join(program_file(name)));
        ensure!(!names.tool.is_dir(), "{} is a directory", quoted(&names.tool));
        let state = names.state()?;
        found.push((names, state));
    }
    if found.iter().all(|(_, state)| *state == DiversionState::Absent) {
        bail!("{} holds neither {BUNDLER} nor {LLD}; name the directory that clang is in", quoted(directory));
    }
    for (names, state) in &found {
        remove_if_there(&names.draft())?;
        change(names, *state)?;
    }
    Ok(found)
}

/// The real tool, if this process runs a copy that `divert` put in its place.
pub fn kept_beside_us() -> Option<MeantTool> {
    let names = ToolNames::of(own_path().ok()?);
    let (_, role) = TOOLS.into_iter().find(|(name, _)| program_name(&names.tool) == *name)?;
    exists(&names.kept).then(|| MeantTool { role, path: names.kept, called_as: std::env::args_os().next() })
}

/// The real tool if `path` leads to a diverted one, and else `path`.
pub fn real_behind(path: PathBuf) -> PathBuf {
    let diverted =
        ToolNames::behind(&path).filter(|names| names.state().is_ok_and(|state| state == DiversionState::Diverted));
    diverted.map_or(path, |names| names.kept)
}

/// The copy is on the disk when this returns.
fn copy_program(program: &Path, path: &Path) -> io::Result<()> {
    let (mut original, mut copy) = (File::open(program)?, File::create_new(path)?);
    io::copy(&mut original, &mut copy)?;
    copy.set_permissions(original.metadata()?.permissions())?;
    copy.sync_all()
}

fn with_prefix(path: &Path, prefix: &str) -> PathBuf {
    let mut name = OsString::from(prefix);
    name.push(path.file_name().unwrap_or_default());
    path.with_file_name(name)
}

/// Unlike [`Path::exists`], this is also true of a symbolic link that leads nowhere.
fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn remove_if_there(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound && exists(path) => Err(error).at(path),
        _ => Ok(()),
    }
}
