//! LLVM's own environment variables for the bundler. A flag overrides them.

use crate::formats::compressed::Format;

#[derive(Default)]
pub struct BundlerEnvironment {
    pub compress: bool,
    pub verbose: bool,
    pub level: Option<i32>,
    pub format: Option<Format>,
    pub warnings: Vec<String>,
}

impl BundlerEnvironment {
    pub fn read() -> Self {
        let variable = |name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let is_on = |name| variable(name).is_some_and(|value| value == "1");
        let mut environment = Self::default();
        if is_on("OFFLOAD_BUNDLER_IGNORE_ENV_VAR") {
            return environment;
        }
        environment.compress = is_on("OFFLOAD_BUNDLER_COMPRESS");
        environment.verbose = is_on("OFFLOAD_BUNDLER_VERBOSE");
        let mut warn = |name, value, outcome| {
            environment.warnings.push(format!("Warning: Invalid value for {name}: {value}. {outcome}"));
        };

        let name = "OFFLOAD_BUNDLER_COMPRESSION_LEVEL";
        if let Some(value) = variable(name) {
            match value.parse() {
                Ok(level) => environment.level = Some(level),
                Err(_) => warn(name, value, "Ignoring it."),
            }
        }
        let name = "COMPRESSED_BUNDLE_FORMAT_VERSION";
        if let Some(value) = variable(name) {
            match value.parse::<u16>() {
                Ok(2) => environment.format = Some(Format::V2),
                Ok(3) => environment.format = Some(Format::V3),
                Ok(_) => warn(name, value, "Valid values are 2 or 3. Using default version 2."),
                Err(_) => warn(name, value, "Using default version 2."),
            }
        }
        environment
    }
}
