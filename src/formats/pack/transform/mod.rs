//! Turns a piece of a file into streams, and back.
//!
//! A piece has parts, such as the sections of a code object, each with a transform of its own. Later parts may draw on
//! earlier ones, and what lies between them is plain. Only the encoder reads ELF headers: the layout stream tells
//! the decoder where each part goes.

mod code;
mod derived;
mod metadata;
mod part;
mod plan;
mod ranges;
mod symbols;
mod tables;
mod words;

use anyhow::{Context, Result, ensure};

pub use self::part::Part;
pub use self::plan::pieces;

use self::code::Marks;
use self::part::{Transform, gaps};
use self::symbols::Table;
use self::words::{WordReader, WordWriter};
use super::LARGEST_PIECE;
use super::streams::{Sources, Stream, Streams};
use super::wire::Put;
use crate::io::memory;

const MOST_PARTS: usize = 64;

/// What the parts of a piece so far have revealed.
#[derive(Default)]
struct Known {
    marks: Marks,
    /// The last symbol table.
    table: Table,
}

/// Holds the names that the pieces of one block share.
#[derive(Default)]
pub struct Encoder {
    words: WordWriter,
    checker: Decoder,
}

impl Encoder {
    /// Leaves everything as it was and returns false unless decoding gives the piece back exactly.
    pub fn encode(&mut self, piece: &[u8], parts: Vec<Part>, streams: &mut Streams) -> bool {
        let (lengths, total, known_words) = (streams.lengths(), streams.total(), self.checker.words.extent());
        let is_exact =
            self.encode_unchecked(piece, parts, streams).is_ok() && streams.total() - total <= 2 * piece.len() && {
                let mut sources = streams.since(lengths);
                self.checker.decode(&mut sources).is_ok_and(|restored| restored == piece) && sources.are_used_up()
            };
        if !is_exact {
            streams.truncate(lengths);
            self.words.forget_after(known_words);
            self.checker.words.forget_after(known_words);
        }
        is_exact
    }

    pub fn is_full(&self) -> bool {
        self.checker.words.is_half_full()
    }

    fn encode_unchecked(&mut self, piece: &[u8], parts: Vec<Part>, streams: &mut Streams) -> Result<()> {
        let parts = derived::keep_what_holds(piece, parts);
        streams[Stream::Layout].put_number(piece.len() as u64);
        streams[Stream::Layout].put_number(parts.len() as u64);
        parts.iter().for_each(|part| part.write(&mut streams[Stream::Layout]));
        for gap in gaps(&parts, piece.len())? {
            streams[Stream::Plain].extend_from_slice(&piece[gap]);
        }
        let labels = parts.iter().find(|part| part.transform == Transform::Symbols).map(Table::of).unwrap_or_default();
        let mut known = Known::default();
        for part in &parts {
            let bytes = &piece[part.range.clone()];
            match part.transform {
                Transform::Copy(stream) => streams[stream].extend_from_slice(bytes),
                Transform::Code(stream) => {
                    let labels = labels.addresses(piece);
                    known.marks = code::encode(bytes, part.argument, labels, stream, &mut streams[stream])?;
                }
                Transform::Symbols => {
                    known.table = Table::of(part);
                    symbols::encode(piece, &known, &mut self.words, streams)?;
                }
                Transform::DynamicSymbols => known.table = Table::of(part),
                Transform::GnuHash | Transform::SysvHash => derived::encode_hash_header(bytes, part, streams),
                Transform::Descriptors => {
                    let functions = known.table.functions(piece);
                    tables::encode_descriptors(bytes, part.argument, &functions, &mut streams[Stream::Descriptors]);
                }
                Transform::Notes => metadata::encode_notes(bytes, &mut self.words, streams)?,
                Transform::MessagePack => metadata::encode(bytes, &mut self.words, streams)?,
                Transform::Relocations => tables::encode_columns::<8, 3>(bytes, &mut streams[Stream::Tables]),
                Transform::AddressRanges => ranges::encode(bytes, streams),
                Transform::UnwindIndex => tables::encode_columns::<4, 2>(bytes, &mut streams[Stream::Tables]),
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Decoder {
    words: WordReader,
    buffer: Vec<u8>,
}

impl Decoder {
    pub fn decode(&mut self, sources: &mut Sources) -> Result<&[u8]> {
        let layout = &mut sources[Stream::Layout];
        let size = layout.count(LARGEST_PIECE, "bytes in a piece")?;
        let parts = (0..layout.count(MOST_PARTS, "parts in a piece")?).map(|_| Part::read(layout, size));
        let parts: Vec<Part> = parts.collect::<Result<_>>()?;
        if size > self.buffer.len() {
            self.buffer = memory::zeroed(size.next_power_of_two());
        }
        let piece = &mut self.buffer[..size];
        for gap in gaps(&parts, size)? {
            piece[gap.clone()].copy_from_slice(sources[Stream::Plain].bytes(gap.len())?);
        }
        let mut known = Known::default();
        for part in &parts {
            decode_part(part, piece, &mut known, &mut self.words, sources)?;
        }
        Ok(piece)
    }
}

/// Writes every byte of the part, since the buffer still holds the previous piece.
fn decode_part(
    part: &Part,
    piece: &mut [u8],
    known: &mut Known,
    words: &mut WordReader,
    sources: &mut Sources,
) -> Result<()> {
    let range = part.range.clone();
    match part.transform {
        Transform::Copy(stream) => fill(&mut piece[range.clone()], sources[stream].bytes(range.len())?),
        Transform::Code(stream) => {
            known.marks = code::decode(&mut piece[range], part.argument, stream, &mut sources[stream])?;
            Ok(())
        }
        Transform::Symbols => {
            known.table = Table::of(part);
            symbols::decode(piece, known, words, sources)
        }
        Transform::DynamicSymbols => {
            let (rows, strings) = derived::dynamic_symbols(piece, &known.table, part.argument)?;
            known.table = Table::of(part);
            fill(&mut piece[range], &rows)?;
            fill(&mut piece[part.strings.clone()], &strings)
        }
        Transform::GnuHash | Transform::SysvHash => {
            let header = sources[Stream::Layout].bytes(derived::hash_header_size(part))?;
            let table =
                derived::hash_table(piece, &known.table, part, header).context("a hash table has no symbols")?;
            fill(&mut piece[range], &table)
        }
        Transform::Descriptors => {
            let functions = known.table.functions(piece);
            tables::decode_descriptors(&mut piece[range], part.argument, &functions, &mut sources[Stream::Descriptors])
        }
        Transform::Notes => metadata::decode_notes(&mut piece[range], words, sources),
        Transform::MessagePack => {
            let size = metadata::decode(&mut piece[range.clone()], words, sources)?;
            ensure!(size == range.len(), "a catalogue ends too soon");
            Ok(())
        }
        Transform::Relocations => tables::decode_columns::<8, 3>(&mut piece[range], &mut sources[Stream::Tables]),
        Transform::AddressRanges => ranges::decode(&mut piece[range], sources),
        Transform::UnwindIndex => tables::decode_columns::<4, 2>(&mut piece[range], &mut sources[Stream::Tables]),
    }
}

fn fill(place: &mut [u8], bytes: &[u8]) -> Result<()> {
    ensure!(place.len() == bytes.len(), "a part does not fit its place");
    place.copy_from_slice(bytes);
    Ok(())
}
