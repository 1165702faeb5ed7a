//! The arguments that several commands take.

use std::path::PathBuf;

use clap::Args;

use crate::formats::runtime::Release;
use crate::jobs::runtimes::Runtimes;
use crate::settings::Settings;

#[derive(Args)]
pub struct Paths {
    /// Files with device code, or directories of them
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Releases {
    /// The oldest ROCm release that must load the files, where they cannot tell [env: FATLINK_ROCM]
    #[arg(long, value_name = "VERSION")]
    rocm: Option<Release>,
    /// The same for Intel's SYCL runtime, as in 2025.3 [env: FATLINK_ONEAPI]
    #[arg(long, value_name = "VERSION")]
    oneapi: Option<Release>,
}

impl Releases {
    pub fn or(self, settings: &Settings) -> Runtimes {
        Runtimes { rocm: self.rocm.or(settings.rocm), oneapi: self.oneapi.or(settings.oneapi), linked: Vec::new() }
    }
}
