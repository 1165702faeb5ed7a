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
use crate::settings::{MeantTool, RUN_DIR, Role, VARIABLES};
use crate::sys::preload::{self, LIBRARY};
use crate::sys::text::{path_from_bytes, to_bytes};

const LIBRARY_NAME: &str = "fatlink-preload.so";

/// The library has an array for the configuration. It starts with this text, and has this size.
const PLACEHOLDER: &[u8] = b"fatlink writes the configuration here";
const CONFIGURATION_SIZE: usize = 32768;

/// In a run's directory: the paths of the programs that could not load the library, each ended by a zero byte.
pub const UNWATCHED_LIST: &str = "unwatched";

/// The variables in which the library names the file that the caller meant to run.
const MEANT_TOOL_VARIABLES: [(&str, Role); 2] =
    [("FATLINK_MEANT_BUNDLER", Role::Bundler), ("FATLINK_MEANT_LINKER", Role::Linker)];

pub struct Preload {
    pub library: PathBuf,
    /// The fields that `preload.h` lists, each ended by a zero byte.
    configuration: Vec<u8>,
}

impl Preload {
    pub const IS_POSSIBLE: bool = LIBRARY.is_some();

    /// Writes the library into `directory`, with the current settings in it. Fails if programs could not load it there.
    pub fn install(directory: &Path, shim: &Path, log: Option<&Path>) -> Result<Self> {
        let mut bytes = LIBRARY.context("this system preloads no library")?.to_vec();
        let library = directory.join(LIBRARY_NAME);
        let is_special = |byte: &u8| b" :$".contains(byte);
        ensure!(!to_bytes(&library).iter().any(is_special), "LD_PRELOAD cannot hold {}", quoted(&library));

        let mut fields = vec![
            assignment(RUN_DIR, directory),
            library.clone().into(),
            identity::own_path()?.into(),
            env!("CARGO_PKG_VERSION").into(),
            shim.into(),
            directory.join(UNWATCHED_LIST).into(),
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
pub fn take_meant_tool() -> Option<MeantTool> {
    let (variable, role, path) =
        MEANT_TOOL_VARIABLES.into_iter().find_map(|(name, role)| Some((name, role, env::var_os(name)?)))?;
    // SAFETY: no other thread exists yet. The variable goes, since it is not meant for our own children.
    unsafe { env::remove_var(variable) };
    // Without a slash, the path would be looked up on PATH.
    let path = if to_bytes(&path).contains(&b'/') { path.into() } else { Path::new(".").join(path) };
    Some(MeantTool { role, path, called_as: env::args_os().next() })
}

/// The programs of a run that could not load the library, in order of their paths and without repeats.
pub fn unwatched_programs(directory: &Path) -> Vec<PathBuf> {
    let list = fs::read(directory.join(UNWATCHED_LIST)).unwrap_or_default();
    let paths = list.split(|&byte| byte == 0).filter(|path| !path.is_empty());
    BTreeSet::from_iter(paths).into_iter().map(path_from_bytes).collect()
}

fn assignment(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> OsString {
    [name.as_ref(), value.as_ref()].join(OsStr::new("="))
}
