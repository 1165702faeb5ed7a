//! The name and the arguments that this process was given, and which tool they ask for.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::commands;
use crate::settings::Role;
use crate::sys::conventions::program_name;
use crate::toolchain::link_line::LinkLine;
use crate::toolchain::{BUNDLER, response_files};

pub struct Invocation {
    /// `argv[0]`: the path of a shim's link, or of fatlink itself.
    pub program: PathBuf,
    /// The arguments, without the `bundler` or `ld` of `fatlink bundler` and `fatlink ld`.
    pub args: Vec<OsString>,
}

impl Invocation {
    /// The name that we were called by.
    pub fn name(&self) -> String {
        program_name(&self.program)
    }

    /// In some toolchains `lld-link`, `wasm-ld` and `ld64.lld` are links to the `ld.lld` that `divert` replaces.
    pub fn asks_for_another_flavor_of_lld(&self) -> bool {
        match &self.args[..] {
            [option, flavor, ..] if option == "-flavor" => flavor != "gnu",
            _ => {
                ["link", "wasm", "ld64"].iter().any(|flavor| self.name().split(['-', '.']).any(|part| part == *flavor))
            }
        }
    }

    /// The tool that the call is for, or `None` for one of fatlink's own commands. This takes a leading `bundler` or
    /// `ld` out of the arguments.
    pub fn take_role(&mut self) -> Option<Role> {
        let name = self.name();
        if name.contains(BUNDLER) {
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

    /// Tells the role by the arguments alone, as when `CMAKE_LINKER` is the path of fatlink itself.
    fn role_from_arguments(&mut self) -> Option<Role> {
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
            given => {
                let expanded = response_files::expand(given).unwrap_or_else(|_| given.to_vec());
                let is_for_bundler = expanded.iter().any(|arg| is_type_option(arg));
                if !is_for_bundler && has_late_command(given) {
                    return None;
                }
                self.args = response_files::repeatable(given, &expanded).to_vec();
                Some(if is_for_bundler { Role::Bundler } else { Role::Linker })
            }
        }
    }
}

fn is_type_option(arg: &OsStr) -> bool {
    let name = arg.as_encoded_bytes().split(|&byte| byte == b'=').next();
    matches!(name, Some(b"-type" | b"--type"))
}
