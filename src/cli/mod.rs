//! The command line: which tool we are, its arguments, and what the user is told.

mod arguments;
mod build;
pub mod bundler;
mod commands;
pub mod device_flags;
mod inspect;
mod invocation;
mod linker;
mod list;
mod log;
mod manuals;
mod pack;
mod phrases;
mod report;
mod rewrite;
mod setup;
mod stand_in;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use self::invocation::Invocation;
use crate::io::signals;
use crate::settings::{Role, Settings};
use crate::toolchain::link_line::LinkLine;
use crate::toolchain::process::end_like;
use crate::toolchain::{self, Caller, WantedTool, preload, response_files};

/// Runs the program on this process's arguments and environment.
pub fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let program = args.next().unwrap_or_else(|| "fatlink".into()).into();
    let mut invocation = Invocation { program, args: args.collect() };
    signals::report_faults();
    let outcome = run(&mut invocation);
    signals::die_if_interrupted();
    outcome.unwrap_or_else(|error| {
        if is_closed_report(&error) {
            return ExitCode::SUCCESS;
        }
        let name = match invocation.name() {
            name if name.contains("clang-offload-bundler") => invocation.program.display().to_string(),
            name => name,
        };
        let _ = writeln!(io::stderr(), "{name}: error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(invocation: &mut Invocation) -> Result<ExitCode> {
    let intercepted = preload::take_meant_tool();
    let intercepted_role = intercepted.as_ref().map(|meant| meant.role);
    let settings = Settings { meant: toolchain::real_meant_tool(intercepted), ..Settings::from_env()? };
    crate::io::machine::lend(settings.threads);
    let role = intercepted_role.or(settings.meant.as_ref().map(|meant| meant.role));
    if intercepted_role.is_none() && role == Some(Role::Linker) && invocation.asks_for_another_flavor_of_lld() {
        let real = Settings { ld: None, ..settings };
        return WantedTool::device_linker(&real).find(&Caller::default())?.exec(&invocation.args).map(end_like);
    }
    match role.or_else(|| invocation.take_role()) {
        Some(Role::Bundler) => bundler::run(invocation, &settings),
        Some(Role::Linker) => linker::run(invocation, &settings),
        None => commands::run(&invocation.args, &settings),
    }
}

/// The reader of a listing has seen enough, as with `| head`. A data output that is cut short has
/// its path in the error, and stays a failure.
fn is_closed_report(error: &anyhow::Error) -> bool {
    let from_the_system = error.downcast_ref::<io::Error>().filter(|error| error.raw_os_error().is_some());
    from_the_system.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

impl Invocation {
    /// In some toolchains `lld-link`, `wasm-ld` and `ld64.lld` are links to the `ld.lld` that `divert` replaces.
    fn asks_for_another_flavor_of_lld(&self) -> bool {
        match &self.args[..] {
            [option, flavor, ..] if option == "-flavor" => flavor != "gnu",
            _ => {
                ["link", "wasm", "ld64"].iter().any(|flavor| self.name().split(['-', '.']).any(|part| part == *flavor))
            }
        }
    }

    /// Returns `None` if the call is for one of fatlink's own commands.
    fn take_role(&mut self) -> Option<Role> {
        let name = self.name();
        if name.contains("clang-offload-bundler") {
            return Some(Role::Bundler);
        }
        // A cross toolchain puts its triple first, as in `x86_64-linux-gnu-ld.gold`.
        if name.split('-').any(|part| part == "ld" || part.starts_with("ld.")) {
            return Some(Role::Linker);
        }
        let role = match self.args.first().and_then(|first| first.to_str()) {
            Some("bundler") => Role::Bundler,
            Some("ld") => Role::Linker,
            _ => return self.role_from_arguments(),
        };
        self.args.remove(0);
        Some(role)
    }

    fn role_from_arguments(&self) -> Option<Role> {
        let is_no_file = |arg: &Path| !arg.is_file();
        let is_word = |arg: &OsString| {
            let is_in_word = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'-';
            matches!(arg.as_encoded_bytes(), [b'a'..=b'z' | b'A'..=b'Z', rest @ ..] if rest.iter().all(is_in_word))
                && is_no_file(arg.as_ref())
        };
        // A linker that fails deletes its output, so it must not get `fatlink -o OUT build ...`.
        let has_late_command = |args| {
            LinkLine::parse(args).inputs().any(|(_, input)| commands::is_command(input.as_ref()) && is_no_file(input))
        };
        match &self.args[..] {
            [] => None,
            [only] if ["-h", "--help", "-V", "--version"].iter().any(|flag| only == flag) => None,
            // A mistyped command gets clap's suggestion rather than a linker's complaint.
            [first, ..] if is_word(first) || commands::is_command(first) => None,
            args => match response_files::expand(args) {
                Ok(args) if args.iter().any(|arg| is_type_option(arg)) => Some(Role::Bundler),
                _ if has_late_command(args) => None,
                _ => Some(Role::Linker),
            },
        }
    }
}

fn is_type_option(arg: &OsStr) -> bool {
    let name = arg.as_encoded_bytes().split(|&byte| byte == b'=').next();
    matches!(name, Some(b"-type" | b"--type"))
}
