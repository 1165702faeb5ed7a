//! The linker role.

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::Call;
use crate::settings::Settings;

pub fn run(_call: &Call, _settings: &Settings) -> Result<ExitCode> {
    bail!("the linker role is not implemented")
}
