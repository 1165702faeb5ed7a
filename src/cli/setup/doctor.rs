//! `fatlink doctor`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::Result;

use crate::settings::{Settings, VARIABLES};
use crate::toolchain::divert::{Place, State};
use crate::toolchain::preload::Preload;
use crate::toolchain::{BUNDLER, Caller, HOST_LINKERS, RealTool, Wanted, identity, shim};

pub fn run(settings: &Settings) -> Result<ExitCode> {
    let out = &mut io::stdout().lock();
    writeln!(out, "fatlink {} at {}", env!("CARGO_PKG_VERSION"), identity::own_path()?.display())?;
    for variable in VARIABLES {
        if let Some(value) = env::var_os(variable.name).filter(|value| !value.is_empty()) {
            writeln!(out, "{}={}", variable.name, value.display())?;
        }
    }
    if let Some(directory) = &settings.run_directory {
        writeln!(out, "Calls are taken where they are made, by way of {}", directory.display())?;
    }
    for variable in ["COMPILER_PATH", "PATH"] {
        match shim::first_in(variable) {
            Some(directory) => writeln!(out, "{variable} has a shim: {}", directory.display())?,
            None => writeln!(out, "{variable} has no shim; `fatlink shim` adds one, and `fatlink run` needs none")?,
        }
    }

    let mut tools = vec![
        (Wanted::bundler(settings), "flags and types of other LLVM forks"),
        (Wanted::device_linker(settings), "device links of bitcode or compiled code"),
    ];
    tools.extend(HOST_LINKERS.iter().map(|name| (Wanted::linker(name, settings), "host links that ask for it")));
    let mut sound = true;
    for (wanted, purpose) in tools {
        writeln!(out, "\n{}, for {purpose}", wanted.name.display())?;
        match wanted.find(&Caller::default()) {
            Ok(tool) => describe(out, &wanted, &tool)?,
            Err(error) => {
                writeln!(out, "  {error:#}")?;
                sound &= !wanted.is_overridden();
            }
        }
    }
    writeln!(out, "\nA call from clang or gcc goes to the {BUNDLER} or linker of that compiler first.")?;
    let ways = if Preload::IS_POSSIBLE { "`fatlink run` and `fatlink divert`" } else { "`fatlink divert`" };
    writeln!(out, "Under {ways}, each call goes to the very file that its caller meant.")?;
    Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(out: &mut impl Write, wanted: &Wanted, chosen: &RealTool) -> io::Result<()> {
    writeln!(out, "  uses  {} ({})", chosen.path.display(), chosen.source)?;
    writeln!(out, "        {}", chosen.banner().as_deref().unwrap_or("does not answer --version"))?;
    describe_diversion(out, chosen)?;
    let mut seen = HashSet::from([fs::canonicalize(&chosen.path).ok()]);
    for other in wanted.candidates(&Caller::default()).filter(|tool| seen.insert(fs::canonicalize(&tool.path).ok())) {
        writeln!(out, "  also  {} ({})", other.path.display(), other.source)?;
        describe_diversion(out, &other)?;
    }
    Ok(())
}

fn describe_diversion(out: &mut impl Write, tool: &RealTool) -> io::Result<()> {
    let Some(place) = Place::behind(&tool.path) else { return Ok(()) };
    match place.state() {
        Ok(State::Diverted) => writeln!(out, "        diverted: {} is fatlink", place.tool.display()),
        Ok(State::Upgraded) => writeln!(out, "        was diverted and has been replaced; run `fatlink divert` again"),
        _ => Ok(()),
    }
}
