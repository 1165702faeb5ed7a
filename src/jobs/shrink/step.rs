//! What becomes of one bundle, code object or SYCL image.

use std::io::{self, Write};
use std::num::NonZeroU32;

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use super::runtime::storage_of;
use crate::formats::bundle::binary::{self, PAGE};
use crate::formats::compressed::Check;
use crate::formats::host::{Kind, Piece, Replacement};
use crate::formats::runtime::Storage;
use crate::io::{Joined, STEP, Source, release};

pub enum Step {
    Keep,
    Decline(String),
    /// With the digest of the content that the new file must turn out to hold there.
    Replace(NewForm, u128),
}

pub enum NewForm {
    Compressed(Vec<u8>),
    Inflated,
    /// A plain bundle that is not simply the old content.
    Plain(Vec<u8>),
    /// A plain bundle of the entries with these indices.
    Subset(Vec<usize>),
}

impl Step {
    pub fn compressed(mut stored: Vec<u8>, content: &(impl Source + ?Sized)) -> Result<Self> {
        stored.shrink_to_fit();
        Ok(Self::Replace(NewForm::Compressed(stored), digest(content)?))
    }

    /// Makes a compressed piece plain, under IDs that the runtime then still finds.
    pub fn inflated(piece: &Piece) -> Result<Self> {
        let ids = ids_for(Storage::PlainBundle, piece);
        if !matches!(piece.kind, Kind::Bundle(_)) || has_ids(piece, &ids) {
            return Ok(Self::Replace(NewForm::Inflated, checked_digest(piece)?));
        }
        let (content, mut plain) = (piece.content(Check::Damage)?, Vec::new());
        let payloads = piece.entries_in(&content).map(|entry| entry.payload);
        binary::layout(ids.iter().map(String::as_str).zip(payloads), alignment_of(piece)).write_to(&mut plain)?;
        let digest = digest(&plain)?;
        Ok(Self::Replace(NewForm::Plain(plain), digest))
    }
}

impl NewForm {
    pub fn of<'a>(self, piece: &'a Piece) -> Replacement<'a> {
        let compressed = matches!(self, Self::Compressed(_));
        let mut bytes = Joined::default();
        match self {
            Self::Compressed(stored) | Self::Plain(stored) => bytes.push(stored),
            Self::Inflated => bytes.push(piece),
            Self::Subset(kept) => bytes.push(subset(piece, piece.stored, &kept)),
        }
        Replacement { bytes, compressed }
    }
}

/// A plain bundle of some entries of `bundle`, whose content is given.
pub fn subset<'a>(bundle: &'a Piece, content: &'a [u8], kept: &[usize]) -> Joined<'a> {
    let (entries, ids) = (Vec::from_iter(bundle.entries_in(content)), ids_for(storage_of(bundle), bundle));
    binary::layout(kept.iter().map(|&index| (ids[index].as_str(), entries[index].payload)), alignment_of(bundle))
}

/// The IDs to give a piece's entries when it is written in this way.
pub fn ids_for(storage: Storage, piece: &Piece) -> Vec<String> {
    piece.entries.iter().map(|row| storage.spelling(&row.id)).collect()
}

pub fn has_ids(piece: &Piece, ids: &[String]) -> bool {
    piece.entries.iter().map(|row| &row.id).eq(ids)
}

/// The alignment that a bundle's payloads have, up to a page.
pub fn alignment_of(bundle: &Piece) -> NonZeroU32 {
    let filled = bundle.entries.iter().filter(|row| row.size > 0);
    let offsets = filled.fold(PAGE.get(), |bits, row| bits | row.offset as u32);
    NonZeroU32::new(1 << offsets.trailing_zeros()).unwrap_or(PAGE)
}

pub fn digest(content: &(impl Source + ?Sized)) -> Result<u128> {
    let mut sink = Digest(Xxh3::new());
    content.write_to(&mut sink)?;
    Ok(sink.0.digest128())
}

/// The digest of a piece's content, which is checked on the way.
pub fn checked_digest(piece: &Piece) -> Result<u128> {
    let mut hasher = Xxh3::new();
    piece.stream(Check::Damage, |chunk| hasher.update(chunk))?;
    Ok(hasher.digest128())
}

struct Digest(Xxh3);

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(STEP)];
        self.0.update(part);
        release(part);
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
