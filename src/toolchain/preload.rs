//! The library that is preloaded into a build: writing it out, starting a build under it, and reading what it tells
//! us. Its source is in `src/preload`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

use super::identity;
use crate::io::{AtPath, Output, quoted};
use crate::settings::{InterceptedTool, RUN_DIR, Role, VARIABLES};
use crate::sys::preload::{self, LIBRARY};
use crate::sys::text::{path_from_bytes, to_bytes};

const LIBRARY_NAME: &str = "fatlink-preload.so";

/// The library has an array for the configuration. It starts with this text, and has this size.
const PLACEHOLDER: &[u8] = b"fatlink writes the configuration here";
const CONFIGURATION_SIZE: usize = 32768;

/// The file in a run's directory to which the library appends notes: a letter, a program's path and a zero byte.
pub const NOTES: &str = "notes";

/// The variables in which the library names the file that the caller asked to run.
const INTERCEPTED_TOOL_VARIABLES: [(&str, Role); 2] =
    [("FATLINK_INTERCEPTED_BUNDLER", Role::Bundler), ("FATLINK_INTERCEPTED_LINKER", Role::Linker)];

pub struct Preload {
    pub library: PathBuf,
    /// The fields that `preload.h` lists, each ended by a zero byte.
    configuration: Vec<u8>,
}

impl Preload {
    pub const IS_POSSIBLE: bool = LIBRARY.is_some();

    /// Writes the library into `directory`, with the current settings in it. Fails if programs could not load it there.
    pub fn install(directory: &Path, shim: &Path, log: Option<&Path>) -> Result<Self> {
        Self::install_at(directory, directory, LIBRARY_NAME.as_ref(), shim, log)
    }

    /// As [`Preload::install`], but the library goes beside the run's directory, and does nothing once that is gone.
    pub fn install_beside(run_directory: &Path, shim: &Path, log: Option<&Path>) -> Result<Self> {
        let parent = run_directory.parent().context("the run's directory has no parent")?;
        Self::install_at(parent, run_directory, &Path::new("..").join(LIBRARY_NAME), shim, log)
    }

    /// `from_run` is the library's path relative to `run_directory`.
    fn install_at(
        directory: &Path,
        run_directory: &Path,
        from_run: &Path,
        shim: &Path,
        log: Option<&Path>,
    ) -> Result<Self> {
        let mut bytes = LIBRARY.context("this system preloads no library")?.to_vec();
        let library = directory.join(LIBRARY_NAME);
        let is_special = |byte: &u8| b" :$".contains(byte);
        ensure!(!to_bytes(&library).iter().any(is_special), "LD_PRELOAD cannot hold {}", quoted(&library));

        let mut fields = vec![
            assignment(RUN_DIR, run_directory),
            library.clone().into(),
            run_directory.join(from_run).into(),
            identity::own_path()?.into(),
            env!("CARGO_PKG_VERSION").into(),
            shim.into(),
            run_directory.join(NOTES).into(),
        ];
        fields.extend(VARIABLES.iter().filter_map(|variable| match variable.name {
            "FATLINK_LOG" => Some(assignment(variable.name, log?)),
            name => Some(assignment(name, env::var_os(name)?)),
        }));
        let configuration = [to_bytes(&fields.join(OsStr::new("\0"))), b"\0\0"].concat();
        ensure!(configuration.len() <= CONFIGURATION_SIZE, "the settings take more than {CONFIGURATION_SIZE} bytes");

        let start = memchr::memmem::find(&bytes, PLACEHOLDER).context("the library has no room for settings")?;
        bytes[start..][..configuration.len()].copy_from_slice(&configuration);
        let mut output = Output::create_anew(&library, 0o777)?;
        output.fill(&bytes[..])?;
        output.commit()?;
        preload::share(&library, 0o755).at(&library)?;
        preload::ensure_may_load(&library).at(&library)?;
        Ok(Self { library, configuration })
    }

    /// Runs `command` as the library would start it, so that it may itself be a linker or a 32-bit program.
    pub fn run(&self, command: &[OsString], variables: &[(&str, OsString)]) -> io::Result<ExitStatus> {
        let inherited = env::vars_os().filter(|(name, _)| variables.iter().all(|(ours, _)| name != ours));
        let environment = inherited.map(|(name, value)| assignment(name, value));
        let environment = environment.chain(variables.iter().map(|(name, value)| assignment(name, value)));
        preload::run(self.configuration.clone(), command, &Vec::from_iter(environment))
    }
}

/// The tool in whose place the library started us. Call this before there are threads.
pub fn take_intercepted_tool() -> Option<InterceptedTool> {
    let (variable, role, path) =
        INTERCEPTED_TOOL_VARIABLES.into_iter().find_map(|(name, role)| Some((name, role, env::var_os(name)?)))?;
    // SAFETY: no other thread exists yet. The variable is removed, since our own children must not see it.
    unsafe { env::remove_var(variable) };
    // Without a slash, the path would be looked up on PATH.
    let path = if to_bytes(&path).contains(&b'/') { path.into() } else { Path::new(".").join(path) };
    Some(InterceptedTool { role, path, called_as: env::args_os().next() })
}

/// The programs below which a run may have missed calls, in order of their paths and without repeats.
#[derive(Default)]
pub struct Notes {
    /// Programs that cannot load the library, and sandboxes.
    pub not_followed: Vec<PathBuf>,
    /// Bazel and its launchers, which the library started without fatlink.
    pub bazel: Vec<PathBuf>,
}

impl Notes {
    pub fn read(run_directory: &Path) -> Self {
        let file = fs::read(run_directory.join(NOTES)).unwrap_or_default();
        let notes = BTreeSet::from_iter(file.split(|&byte| byte == 0));
        let paths =
            |letter| notes.iter().filter_map(|note| note.strip_prefix(&[letter])).map(path_from_bytes).collect();
        Self { not_followed: paths(b'n'), bazel: paths(b'b') }
    }
}

fn assignment(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> OsString {
    [name.as_ref(), value.as_ref()].join(OsStr::new("="))
}
