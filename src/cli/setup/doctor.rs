//! `fatlink doctor` shows which real tools a call would be forwarded to, and why.

use std::collections::HashSet;
use std::fmt::{self, Write};
use std::{env, fs};

use anyhow::{Result, anyhow};
use serde_json::{Map, Value, json};

use crate::cli::report::{Failures, Summary};
use crate::settings::{Settings, VARIABLES};
use crate::toolchain::divert::{self, DiversionState, ToolNames};
use crate::toolchain::preload::Preload;
use crate::toolchain::{BUNDLER, Caller, HOST_LINKERS, RealTool, WantedTool, identity, shim};

pub fn run(settings: &Settings, failures: &mut Failures) -> Result<Summary> {
    let (version, own_path) = (env!("CARGO_PKG_VERSION"), identity::own_path()?);
    let (mut text, mut variables, mut entries) = (String::new(), Map::new(), Vec::new());
    let out = &mut text;
    writeln!(out, "fatlink {version} at {}", own_path.display())?;
    for variable in VARIABLES {
        if let Some(value) = env::var_os(variable.name).filter(|value| !value.is_empty()) {
            writeln!(out, "{}={}", variable.name, value.display())?;
            variables.insert(variable.name.to_owned(), value.to_string_lossy().into());
        }
    }
    settings.errors.iter().for_each(|error| failures.add(anyhow!("{error}")));
    if let Some(directory) = &settings.run_directory {
        writeln!(out, "The preloaded library intercepts calls, and logs them in {}", directory.display())?;
    }
    for variable in ["COMPILER_PATH", "PATH"] {
        match shim::first_in(variable) {
            Some(directory) => writeln!(out, "{variable} has a shim: {}", directory.display())?,
            None => writeln!(out, "{variable} has no shim; `fatlink shim` adds one, and `fatlink run` needs none")?,
        }
    }

    let mut tools = vec![
        (WantedTool::bundler(settings), "flags and types of other LLVM forks"),
        (WantedTool::device_linker(settings), "device links of bitcode or compiled code"),
    ];
    tools.extend(HOST_LINKERS.iter().map(|name| (WantedTool::linker(name, settings), "host links that ask for it")));
    for (wanted, purpose) in tools {
        writeln!(out, "\n{}, for {purpose}", wanted.name.display())?;
        let mut entry = match wanted.find(&Caller::default()) {
            Ok(tool) => describe(out, &wanted, &tool)?,
            Err(error) => {
                let missing = format!("{error:#}");
                writeln!(out, "  {missing}")?;
                if wanted.is_overridden() {
                    failures.add(error);
                }
                json!({"missing": missing})
            }
        };
        entry["name"] = wanted.name.to_string_lossy().into();
        entries.push(entry);
    }
    writeln!(out, "\nA call from clang or gcc goes to the {BUNDLER} or linker of that compiler first.")?;
    let ways = if Preload::IS_POSSIBLE { "`fatlink run` and `fatlink divert`" } else { "`fatlink divert`" };
    writeln!(out, "Under {ways}, each call is forwarded to the file that its caller named.")?;
    let json = json!({"version": version, "path": own_path.to_string_lossy(), "settings": variables, "tools": entries});
    Ok(Summary { text, json })
}

fn describe(out: &mut impl Write, wanted: &WantedTool, chosen: &RealTool) -> Result<Value> {
    let banner = chosen.banner();
    writeln!(out, "  uses  {} ({})", chosen.path.display(), chosen.origin)?;
    writeln!(out, "        {}", banner.as_deref().unwrap_or("does not answer --version"))?;
    describe_diversion(out, chosen)?;
    let mut seen = HashSet::from([fs::canonicalize(&chosen.path).ok()]);
    for other in wanted.candidates(&Caller::default()).filter(|tool| seen.insert(fs::canonicalize(&tool.path).ok())) {
        writeln!(out, "  also  {} ({})", other.path.display(), other.origin)?;
        describe_diversion(out, &other)?;
    }
    Ok(json!({"path": chosen.path.to_string_lossy(), "version": banner}))
}

fn describe_diversion(out: &mut impl Write, tool: &RealTool) -> fmt::Result {
    let Some(names) = ToolNames::behind(&tool.path) else { return Ok(()) };
    match names.state() {
        Ok(DiversionState::Diverted) => writeln!(out, "        diverted: {} is fatlink", names.tool.display())
            .and_then(|()| {
                let stored = divert::settings_behind(&names.tool).unwrap_or_default();
                stored.iter().try_for_each(|(name, value)| writeln!(out, "        stored: {name}={value}"))
            }),
        Ok(DiversionState::Replaced) => {
            writeln!(out, "        was diverted and has been replaced; run `fatlink divert` again")
        }
        _ => Ok(()),
    }
}
