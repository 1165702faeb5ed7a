//! The pack commands.

use std::process::ExitCode;

use anyhow::Result;

use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _settings: &Settings) -> Result<ExitCode> {
        match self {}
    }
}
