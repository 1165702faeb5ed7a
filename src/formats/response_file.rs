//! `@file` arguments, in the quoting of LLVM and the GNU tools, which is not the shell's.

use std::iter;

use anyhow::{Context, Result, ensure};

/// LLVM's tools choose by the system that they run on. White space splits in both, and there are no comments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quoting {
    /// `'` and `"` group, and `\` takes the next byte literally, even inside quotes.
    Gnu,
    /// Only `"` groups, and `""` within a group is one quote. Backslashes are literal unless a quote follows them:
    /// then each pair gives one, and an odd one makes the quote literal.
    Windows,
}

/// The arguments in a response file's bytes.
pub fn split(bytes: &[u8], quoting: Quoting) -> Result<Vec<Vec<u8>>> {
    let text = without_byte_order_mark(bytes)?;
    ensure!(!text.contains(&0), "a response file cannot hold a zero byte");
    let is_gnu = quoting == Quoting::Gnu;
    let mut args = Vec::new();
    let mut current: Option<Vec<u8>> = None;
    let mut open_quote = None;
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        if open_quote.is_none() && b" \t\r\n".contains(&byte) {
            args.extend(current.take());
            continue;
        }
        let arg = current.get_or_insert_default();
        match byte {
            b'\\' if is_gnu => arg.push(bytes.next().unwrap_or(b'\\')),
            b'\\' => {
                let run = 1 + iter::from_fn(|| bytes.next_if_eq(&b'\\')).count();
                let is_before_quote = bytes.peek() == Some(&b'"');
                arg.extend(iter::repeat_n(b'\\', if is_before_quote { run / 2 } else { run }));
                arg.extend(bytes.next_if(|_| is_before_quote && run % 2 == 1));
            }
            _ if open_quote == Some(byte) => match bytes.next_if(|&next| next == byte && !is_gnu) {
                Some(quote) => arg.push(quote),
                None => open_quote = None,
            },
            _ if open_quote.is_none() && (byte == b'"' || (byte == b'\'' && is_gnu)) => open_quote = Some(byte),
            _ => arg.push(byte),
        }
    }
    args.extend(current);
    Ok(args)
}

/// A text file's bytes as LLVM reads them: a UTF-8 mark is dropped, and marked UTF-16 becomes UTF-8.
pub fn without_byte_order_mark(bytes: &[u8]) -> Result<Vec<u8>> {
    let (units, decode): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => return Ok(rest.to_vec()),
    };
    let units: Vec<u16> = units.as_chunks().0.iter().copied().map(decode).collect();
    Ok(String::from_utf16(&units).context("invalid UTF-16 text")?.into_bytes())
}

/// A response file from which LLVM's and the GNU tools read exactly `args`.
pub fn join(args: impl IntoIterator<Item = impl AsRef<[u8]>>, quoting: Quoting) -> Vec<u8> {
    let mut text = Vec::new();
    for arg in args {
        text.push(b'"');
        // The backslashes that were just written, and need doubling should a quote follow.
        let mut pending = 0;
        for &byte in arg.as_ref() {
            match (byte, quoting) {
                (b'"', _) => text.extend(iter::repeat_n(b'\\', pending + 1)),
                (b'\\', Quoting::Gnu) => text.push(b'\\'),
                _ => {}
            }
            pending = if (byte, quoting) == (b'\\', Quoting::Windows) { pending + 1 } else { 0 };
            text.push(byte);
        }
        text.extend(iter::repeat_n(b'\\', pending));
        text.extend(b"\"\n");
    }
    text
}
