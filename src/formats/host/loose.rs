//! Files that are nothing but bundles.

use std::io::Read;

use anyhow::{Result, ensure};

use super::SNIFF_SIZE;
use super::piece::{Kind, Piece};
use crate::formats::bundle::binary::Row;
use crate::formats::bundle::{self, text};
use crate::formats::compressed::{self, Check, Container};
use crate::formats::is_zero;

/// The comment leads of C, assembly and LLVM's IR.
const COMMENTS: [&str; 3] = ["//", "#", ";"];

pub fn starts_bundle(file: &[u8]) -> bool {
    // A text file can start with the container's four letters, but not with its binary version number.
    let is_prose = file.starts_with(compressed::MAGIC) && file.get(5) != Some(&0);
    bundle::is_bundle(file) && !is_prose || comment_lead(file).is_some()
}

/// That of a text bundle, which starts with a marker on its second line.
fn comment_lead(content: &[u8]) -> Option<&'static str> {
    let line = content.strip_prefix(b"\r").unwrap_or(content).strip_prefix(b"\n")?;
    let follows = |rest: &[u8]| rest.strip_prefix(b" ").is_some_and(|rest| rest.starts_with(bundle::MAGIC.as_bytes()));
    COMMENTS.into_iter().find(|lead| line.strip_prefix(lead.as_bytes()).is_some_and(follows))
}

pub fn scan<'a>(file: &'a [u8], pieces: &mut Vec<Piece<'a>>) -> Result<()> {
    let container = file.starts_with(compressed::MAGIC).then(|| Container::parse(file)).transpose()?;
    let mut start = Vec::new();
    match container {
        Some(container) => container.reader()?.take(SNIFF_SIZE as u64).read_to_end(&mut start),
        None => file.take(SNIFF_SIZE as u64).read_to_end(&mut start),
    }?;
    let Some(lead) = comment_lead(&start) else {
        pieces.extend(bundle::walk(file)?.into_iter().map(|(offset, bundle)| Piece::bundle(offset, bundle)));
        return Ok(());
    };

    let (stored, rest) = file.split_at(container.map_or(file.len(), |container| container.header.total_size as usize));
    ensure!(is_zero(rest), "other data follows a compressed text bundle");
    let mut piece = Piece::new(Kind::TextBundle(container), 0, stored, Vec::new());
    // Text has no table, so it must all be read.
    let content = piece.content(Check::Damage)?;
    piece.raw_size = content.len() as u64;
    for entry in text::read(&content, lead)? {
        let offset = (entry.payload.as_ptr().addr() - content.as_ptr().addr()) as u64;
        piece.entries.push(Row { id: entry.id.to_owned(), offset, size: entry.payload.len() as u64 });
    }
    pieces.push(piece);
    Ok(())
}
