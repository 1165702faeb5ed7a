//! Reading a linker script just far enough to tell which files, sections and symbols it names.

use memchr::memmem;

const PUNCTUATION: &[u8] = b"(){},;";

/// The commands and functions that name a section without placing it.
const SECTION_QUERIES: [&[u8]; 5] = [b"ADDR", b"ALIGNOF", b"ASSERT", b"LOADADDR", b"SIZEOF"];

/// A name, number, operator or quoted string, and where it stands.
#[derive(Clone, Copy, Debug)]
struct Token<'a> {
    text: &'a [u8],
    /// The number of open braces around it.
    braces: usize,
    /// The tokens before the outermost and the innermost of the parentheses around it, as `GROUP` and `AS_NEEDED`.
    inside: Option<(&'a [u8], &'a [u8])>,
}

/// A script without its comments and punctuation.
pub struct LinkerScript<'a>(Vec<Token<'a>>);

impl<'a> LinkerScript<'a> {
    /// Never fails, since the linker will report a script that makes no sense.
    pub fn parse(script: &'a [u8]) -> Self {
        let (mut tokens, mut openers, mut braces) = (Vec::<Token>::new(), Vec::new(), 0_usize);
        let mut rest = script.strip_prefix("\u{feff}".as_bytes()).unwrap_or(script);
        while !rest.is_empty() {
            let text;
            (text, rest) = rest.split_at(token_length(rest));
            match text {
                b"(" => openers.push(tokens.last().map_or(&[][..], |token| token.text)),
                b")" => _ = openers.pop(),
                b"{" => braces += 1,
                b"}" => braces = braces.saturating_sub(1),
                [b'/', b'*', ..] | [b'#', ..] => {}
                [byte] if is_separator(*byte) => {}
                [b'"', text @ .., b'"'] | text => {
                    tokens.push(Token { text, braces, inside: openers.first().copied().zip(openers.last().copied()) })
                }
            }
        }
        Self(tokens)
    }

    /// The files and `-l` libraries of the `INPUT` and `GROUP` commands.
    pub fn inputs(&self) -> impl Iterator<Item = &'a [u8]> {
        let listed = self.0.iter().filter(|token| matches!(token.inside, Some((b"INPUT" | b"GROUP", _))));
        listed.map(|token| token.text).filter(|text| *text != b"AS_NEEDED")
    }

    /// The files of the `INCLUDE` commands.
    pub fn includes(&self) -> impl Iterator<Item = &'a [u8]> {
        self.0.array_windows().filter(|[command, _]| command.text == b"INCLUDE").map(|[_, file]| file.text)
    }

    /// Whether the script has an output section of this name, or a pattern that takes such input sections.
    pub fn places(&self, section: &[u8]) -> bool {
        let is_pattern = |token: &Token| {
            let matches = match token.text {
                [prefix @ .., b'*'] => !prefix.is_empty() && section.starts_with(prefix),
                name => name == section,
            };
            matches && token.inside.is_some_and(|(_, function)| !SECTION_QUERIES.contains(&function))
        };
        self.0.iter().any(is_pattern) || self.has_name_before(section, b':')
    }

    /// Whether the script has this command outside all parentheses and braces.
    pub fn has_command(&self, command: &str) -> bool {
        self.0.iter().any(|token| token.text == command.as_bytes() && token.braces == 0 && token.inside.is_none())
    }

    /// Whether the script assigns to this symbol.
    pub fn defines(&self, symbol: &str) -> bool {
        self.has_name_before(symbol.as_bytes(), b'=')
    }

    /// An operator needs no space before it, and so may be part of the name's token.
    fn has_name_before(&self, name: &[u8], operator: u8) -> bool {
        self.0.iter().enumerate().any(|(index, token)| {
            let following = match token.text.strip_prefix(name) {
                Some(b"") => self.0.get(index + 1).map(|next| next.text),
                rest => rest,
            };
            following.is_some_and(|text| text.first() == Some(&operator) && text.get(1) != Some(&operator))
        })
    }
}

fn is_separator(byte: u8) -> bool {
    byte.is_ascii_whitespace() || PUNCTUATION.contains(&byte)
}

/// The length of the token, comment or separator at the start of `text`, which is not empty.
fn token_length(text: &[u8]) -> usize {
    let through = |end: &[u8], from: usize| memmem::find(&text[from..], end).map(|at| from + at + end.len());
    // Within a token, `/*` is usually part of a pattern such as `lib/*.o`.
    let ends_token = |at: &usize| {
        is_separator(text[*at]) || matches!(text[*at..], [b'/', b'*', next, ..] if next.is_ascii_whitespace())
    };
    let length = match text {
        [b'/', b'*', ..] => through(b"*/", 2),
        [b'#', ..] => through(b"\n", 1),
        [b'"', ..] => through(b"\"", 1),
        _ => (0..text.len()).find(ends_token).map(|length| length.max(1)),
    };
    length.unwrap_or(text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_names_its_inputs() {
        let script = b"/* GROUP(no) */ OUTPUT_FORMAT(elf64)\r\nGROUP ( /a.so \"b c.a\", AS_NEEDED ( -lm ) )INPUT(d.o)";
        assert_eq!(Vec::from_iter(LinkerScript::parse(script).inputs()), [&b"/a.so"[..], b"b c.a", b"-lm", b"d.o"]);
        for length in 0..script.len() {
            assert!(LinkerScript::parse(&script[..length]).inputs().count() <= 4);
        }
    }

    #[test]
    fn only_a_pattern_or_an_output_section_places_a_section() {
        let places = |script: &str| LinkerScript::parse(script.as_bytes()).places(b".hip_fatbin");
        for script in [
            "SECTIONS { .gpu : { KEEP(*(.hip_fatbin)) } }",
            "SECTIONS{.gpu:{lib/*.o(.a .hip_fatbin*)}}/* */",
            "SECTIONS { .hip_fatbin: { } }",
            "SECTIONS { .hip_fatbin : ALIGN(4096) { a.hipfb } }",
        ] {
            assert!(places(script), "{script}");
        }
        for script in [
            "/* nothing about *(.hip_fatbin) here */ PROVIDE(x = 1);",
            "x = 1/* *(.hip_fatbin) */;",
            "# *(.hip_fatbin)\r\nx = 1;",
            "x = SIZEOF(.hip_fatbin); ASSERT(x, \".hip_fatbin\")",
            "SECTIONS { .a : { *(.a) } } INSERT AFTER .hip_fatbin;",
            "SECTIONS { .a : { *(.hip_fatbin_index) } /DISCARD/ : { *(*) } }",
        ] {
            assert!(!places(script), "{script}");
        }
    }

    #[test]
    fn comments_hold_no_commands_or_symbols() {
        let script = LinkerScript::parse(b"\xef\xbb\xbfSECTIONS { a = end; etext=.; } /* INSERT edata = 1; */ _end=1;");
        assert!(script.has_command("SECTIONS") && !script.has_command("INSERT"));
        assert_eq!(
            ["a", "end", "etext", "edata", "_end"].map(|name| script.defines(name)),
            [true, false, true, false, true]
        );
    }
}
