//! `fatlink doctor`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::Result;

use crate::settings::{Settings, VARIABLES};
use crate::toolchain::{BUNDLER, Caller, HOST_LINKERS, RealTool, Wanted, shim};

pub fn run(settings: &Settings) -> Result<ExitCode> {
    let out = &mut io::stdout().lock();
    writeln!(out, "fatlink {} at {}", env!("CARGO_PKG_VERSION"), env::current_exe()?.display())?;
    for variable in VARIABLES {
        if let Some(value) = env::var_os(variable.name).filter(|value| !value.is_empty()) {
            writeln!(out, "{}={}", variable.name, value.display())?;
        }
    }
    for variable in ["COMPILER_PATH", "PATH"] {
        match shim::first_in(variable) {
            Some(directory) => writeln!(out, "{variable} has a shim: {}", directory.display())?,
            None => writeln!(out, "{variable} has no shim; `fatlink run` and `fatlink shim` add one")?,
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
    Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(out: &mut impl Write, wanted: &Wanted, chosen: &RealTool) -> io::Result<()> {
    writeln!(out, "  uses  {} ({})", chosen.path.display(), chosen.source)?;
    writeln!(out, "        {}", chosen.banner().as_deref().unwrap_or("does not answer --version"))?;
    let mut seen = HashSet::from([fs::canonicalize(&chosen.path).ok()]);
    for other in wanted.candidates(&Caller::default()).filter(|tool| seen.insert(fs::canonicalize(&tool.path).ok())) {
        writeln!(out, "  also  {} ({})", other.path.display(), other.source)?;
    }
    Ok(())
}
