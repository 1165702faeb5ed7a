//! The linker script that puts device code behind all other code and data.
//!
//! Symbols such as `etext`, `edata` and `end` must go on marking the ends of the host's code and data. Programs rely on
//! that, and reach them through 32-bit offsets.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;

use crate::toolchain::LinkerFamily;
use crate::toolchain::link_line::LinkLine;

/// In its default layout, lld takes these symbols from the last segments, which would now be the device code's. The
/// values use conditionals because those keep a symbol relative to its section, which `MAX` does not.
const LLD_BOUNDARIES: [([&str; 2], &str); 3] = [
    (
        ["etext", "_etext"],
        "SIZEOF(.iplt) ? ADDR(.iplt) + SIZEOF(.iplt) : SIZEOF(.plt) ? ADDR(.plt) + SIZEOF(.plt) : \
         SIZEOF(.fini) ? ADDR(.fini) + SIZEOF(.fini) : ADDR(.text) + SIZEOF(.text)",
    ),
    (["edata", "_edata"], "ADDR(.bss)"),
    (["end", "_end"], "SIZEOF(.lbss) ? ADDR(.lbss) + SIZEOF(.lbss) : ADDR(.bss) + SIZEOF(.bss)"),
];

/// The words of each script that the line names with `-T`.
pub struct UserScripts(Vec<HashSet<String>>);

impl UserScripts {
    pub fn of(line: &LinkLine) -> Self {
        let directories = line.library_directories();
        let words = |name| {
            let mut candidates =
                [name].into_iter().map(Into::into).chain(directories.iter().map(|directory| directory.join(name)));
            let text = candidates.find_map(|path: PathBuf| fs::read(path).ok()).unwrap_or_default();
            let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter);
            String::from_utf8_lossy(&text).split(is_separator).map(String::from).collect()
        };
        Self(line.values(&["T", "script"]).map(words).collect())
    }

    /// Whether the user has given these sections a place already.
    pub fn place(&self, sections: &BTreeSet<String>) -> bool {
        self.0.iter().any(|words| sections.iter().all(|section| words.contains(section)))
    }

    /// Whether a script lays the whole output out, rather than add to the linker's own layout.
    pub fn replace_default(&self) -> bool {
        self.0.iter().any(|words| words.contains("SECTIONS") && !words.contains("INSERT"))
    }

    fn mention(&self, word: &str) -> bool {
        self.0.iter().any(|words| words.contains(word))
    }
}

/// The script's text. If the user's scripts replace the default layout, it must follow them on the line. Otherwise it
/// must come first.
pub fn script(sections: &BTreeSet<String>, family: LinkerFamily, user: &UserScripts) -> String {
    let sections: String = sections.iter().map(|name| format!("  {name} : {{ *({name}) }}\n")).collect();
    let position = match family {
        _ if user.replace_default() => "",
        // GNU ld's own script sets `_end` after `.bss`, and before the sections that are not loaded.
        LinkerFamily::Gnu => " INSERT BEFORE .comment;",
        _ => " INSERT AFTER .bss;",
    };
    let mut script = format!("SECTIONS {{\n{sections}}}{position}\n");
    if family == LinkerFamily::Lld && !user.replace_default() {
        for (symbols, value) in LLD_BOUNDARIES {
            let unset = symbols.into_iter().filter(|symbol| !user.mention(symbol));
            script.extend(unset.map(|symbol| format!("PROVIDE({symbol} = {value});\n")));
        }
    }
    script
}
