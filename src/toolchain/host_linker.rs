//! Choosing the real linker for a host link, or for a question such as `--version`.

use std::ffi::OsString;
use std::path;

use super::identity::is_fatlink;
use super::link_line::LinkLine;
use super::{Caller, HOST_LINKERS, LLD, WantedTool, caller, sniff};
use crate::settings::Settings;

/// The linker to look for, and the compiler driver whose search to follow.
pub struct HostLinker {
    name: OsString,
    oldest_release: Option<u32>,
    pub caller: Caller,
}

impl HostLinker {
    /// The linker whose name we were called by, or else the one that the line was written for.
    pub fn choose(called_as: &str, line: &LinkLine, settings: &Settings) -> Self {
        if settings.intercepted.is_some() {
            return Self { name: called_as.into(), oldest_release: None, caller: Caller::default() };
        }
        let caller = Caller::of_host_link(line);
        let clangs_choice = (!names_a_linker(called_as)).then(caller::linker_behind_ld_path).flatten();
        if let Some(path) = clangs_choice.filter(|path| path.is_file() && !is_fatlink(path)) {
            // An absolute path stays as it is when it is joined to the directories of the search.
            return Self { name: path::absolute(&path).unwrap_or(path).into(), oldest_release: None, caller };
        }
        // We match an lld to the line's bitcode, unless a driver has chosen the linker or a plugin will read the
        // bitcode.
        let must_match_bitcode = may_be_lld(called_as) && !caller.is_driver && !line.has(&["plugin"]);
        let bitcode = must_match_bitcode.then(|| sniff::newest_bitcode(line)).flatten();
        let name = match &caller.linker {
            _ if names_a_linker(called_as) => called_as.to_owned(),
            Some(chosen) => format!("ld.{chosen}"),
            None if bitcode.is_some() || !line.flavor().is_empty() => LLD.to_owned(),
            None if WantedTool::linker(HOST_LINKERS[0], settings).find(&caller).is_ok() => HOST_LINKERS[0].to_owned(),
            None => LLD.to_owned(),
        };
        Self { name: name.into(), oldest_release: bitcode, caller }
    }

    pub fn wanted<'a>(&'a self, settings: &'a Settings) -> WantedTool<'a> {
        let mut wanted = WantedTool::linker(&self.name, settings);
        wanted.oldest_release = self.oldest_release;
        wanted
    }
}

/// Whether a caller that used this name may expect lld, the only linker for device code.
pub fn may_be_lld(called_as: &str) -> bool {
    called_as.contains("lld") || !names_a_linker(called_as)
}

fn names_a_linker(called_as: &str) -> bool {
    called_as.contains("ld") && !called_as.contains("fatlink")
}
