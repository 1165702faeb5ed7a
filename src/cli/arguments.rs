//! The arguments that several commands take.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::formats::gpu::Gpu;
use crate::formats::runtime::Release;
use crate::jobs::runtimes::Runtimes;
use crate::settings::Settings;
use crate::tree::ExcludePattern;

#[derive(Args, Default)]
pub struct InputPaths {
    /// Files with device code, wheels, or directories of them
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args, Default)]
pub struct Exclusions {
    /// Skip the files and directories whose paths end in this pattern, such as '*.a' or lib/llvm. May be repeated
    #[arg(long = "exclude", value_name = "GLOB")]
    pub patterns: Vec<ExcludePattern>,
}

#[derive(Args)]
pub struct ReleaseOptions {
    /// The oldest ROCm release that must load the files, such as 6.2 [env: FATLINK_ROCM]
    #[arg(long, value_name = "VERSION")]
    rocm: Option<Release>,
    /// The same for Intel's SYCL runtime, as in 2025.3 [env: FATLINK_ONEAPI]
    #[arg(long, value_name = "VERSION")]
    oneapi: Option<Release>,
    /// The oldest CUDA release that must load the files, as in 12.4 [env: FATLINK_CUDA]
    #[arg(long, value_name = "VERSION")]
    cuda: Option<Release>,
}

impl ReleaseOptions {
    /// The releases that the options name, or else the settings.
    pub fn resolve(self, settings: &Settings) -> Runtimes {
        Runtimes {
            rocm: self.rocm.or(settings.rocm),
            oneapi: self.oneapi.or(settings.oneapi),
            cuda: self.cuda.or(settings.cuda),
            linked: Vec::new(),
        }
    }
}

/// The GPUs in one argument. The alias makes clap take the list for a single value, which it would not do for a `Vec`.
pub type GpuList = Vec<Gpu>;

/// CMake writes a list with semicolons, and may leave an item empty.
pub fn gpu_list(text: &str) -> Result<GpuList> {
    let names = Vec::from_iter(text.split([',', ';']).map(str::trim).filter(|name| !name.is_empty()));
    ensure!(!names.is_empty(), "expected the name of a GPU");
    names.into_iter().map(str::parse).collect()
}

/// The latest time that a reproducible build wants on its files, in seconds.
pub fn source_date_epoch() -> Result<Option<i64>> {
    let Some(value) = std::env::var_os("SOURCE_DATE_EPOCH").filter(|value| !value.is_empty()) else { return Ok(None) };
    let seconds = value.to_string_lossy().trim().parse().ok();
    seconds.map(Some).with_context(|| format!("SOURCE_DATE_EPOCH={}: expected a number of seconds", value.display()))
}
