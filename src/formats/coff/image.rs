//! What only an image has: the optional header, and the tables that its directories name.

use std::io::{self, Write};
use std::mem::offset_of;

use anyhow::{Context, Result, ensure};
use object::LittleEndian as LE;
use object::pe::{self, ImageDebugDirectory, ImageDosHeader, ImageNtHeaders32, ImageNtHeaders64};
use object::read::pe::{DataDirectories, ImageNtHeaders, ImageOptionalHeader, optional_header_magic};

use super::file::Coff;
use crate::formats::elf::Dependencies;
use crate::formats::is_zero;

const SIGNATURE: &[u8] = b"PE\0\0";
const PAGE_SIZE: usize = 4096;
/// The largest that the format allows.
const MOST_FILE_ALIGNMENT: usize = 64 << 10;
/// No file's name is longer.
const LONGEST_NAME: usize = 255;

pub struct PeImage<'a> {
    /// Where the file header is.
    pub file_header: usize,
    /// The address that its pointers are counted from until Windows relocates them.
    pub base: u64,
    pub file_alignment: usize,
    pub section_alignment: usize,
    pub checksum: u32,
    pub data_size: u32,
    pub directories: DataDirectories<'a>,
}

impl<'a> PeImage<'a> {
    pub fn signature_offset(file: &[u8]) -> Option<usize> {
        let offset = ImageDosHeader::parse(file).ok()?.nt_headers_offset() as usize;
        file.get(offset..)?.starts_with(SIGNATURE).then_some(offset)
    }

    pub fn parse(file: &'a [u8], signature_offset: usize) -> Result<Self> {
        let image = match optional_header_magic(file) {
            Ok(pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC) => Self::parse_as::<ImageNtHeaders32>(file, signature_offset),
            _ => Self::parse_as::<ImageNtHeaders64>(file, signature_offset),
        };
        image.context("its PE header is cut short or malformed")
    }

    fn parse_as<Headers: ImageNtHeaders>(file: &'a [u8], offset: usize) -> Result<Self> {
        let (headers, directories) = Headers::parse(file, &mut (offset as u64))?;
        let optional = headers.optional_header();
        Ok(Self {
            file_header: offset + SIGNATURE.len(),
            base: optional.image_base(),
            file_alignment: optional.file_alignment() as usize,
            section_alignment: optional.section_alignment() as usize,
            checksum: optional.check_sum(),
            data_size: optional.size_of_initialized_data(),
            directories,
        })
    }

    /// This field and the next are in the same places in a 32-bit image.
    pub fn checksum_field(&self) -> usize {
        self.file_header - SIGNATURE.len() + offset_of!(ImageNtHeaders64, optional_header.check_sum)
    }

    pub fn data_size_field(&self) -> usize {
        self.file_header - SIGNATURE.len() + offset_of!(ImageNtHeaders64, optional_header.size_of_initialized_data)
    }

    /// The rows that lead a debugger to the PDB and the like, each with its place in the file.
    pub fn debug_rows(&self, coff: &Coff<'a>) -> Result<Vec<(usize, &'a ImageDebugDirectory)>> {
        let Some(directory) = self.directories.get(pe::IMAGE_DIRECTORY_ENTRY_DEBUG) else { return Ok(Vec::new()) };
        let bytes = directory.data(coff.file, &coff.section_table).ok();
        let rows = bytes.and_then(|bytes| object::slice_from_all_bytes::<ImageDebugDirectory>(bytes).ok());
        let rows = rows.context("its debug directory is malformed")?;
        let start = rows.as_ptr().addr() - coff.file.as_ptr().addr();
        Ok((start..).step_by(size_of::<ImageDebugDirectory>()).zip(rows).collect())
    }

    /// `end` is where the last of its sections and symbols ends.
    pub fn ensure_regular(&self, coff: &Coff<'a>, mut end: usize) -> Result<()> {
        let has = |directory| self.directories.get(directory).is_some();
        ensure!(!has(pe::IMAGE_DIRECTORY_ENTRY_SECURITY), "it is signed, and a change would break the signature");
        ensure!(!has(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR), "it is a .NET assembly, which may be signed inside");
        // Windows then maps the file as it lies, so that nothing in it can move.
        ensure!(self.section_alignment >= PAGE_SIZE, "its sections are aligned to less than a page");
        let is_aligned = |section: &super::file::Section| {
            [section.stored.start, section.stored.end].iter().all(|offset| offset.is_multiple_of(self.file_alignment))
                && section.addresses.start.is_multiple_of(self.section_alignment)
        };
        ensure!(
            self.file_alignment.is_power_of_two()
                && self.file_alignment <= MOST_FILE_ALIGNMENT.min(self.section_alignment)
                && coff.sections.iter().all(is_aligned)
                && coff.sections.is_sorted_by(|a, b| a.addresses.end <= b.addresses.start),
            "its sections are not laid out as its header says"
        );
        for (_, row) in self.debug_rows(coff)? {
            end = end.max(row.pointer_to_raw_data.get(LE) as usize + row.size_of_data.get(LE) as usize);
        }
        // An installer finds its payload by an offset, which a rewrite would change.
        ensure!(coff.file.get(end..).is_none_or(is_zero), "other data has been appended to it");
        Ok(())
    }
}

/// The DLLs that an image imports, at once or on first use.
pub fn dependencies(coff: &Coff) -> Result<Dependencies> {
    let Some(PeImage { directories, .. }) = &coff.image else { return Ok(Dependencies::default()) };
    let (file, sections) = (coff.file, &coff.section_table);
    let names = || -> object::Result<Vec<u32>> {
        let mut names = Vec::new();
        if let Some(table) = directories.import_table(file, sections)? {
            table.descriptors()?.try_for_each(|row| row.map(|row| names.push(row.name.get(LE))))?;
        }
        if let Some(table) = directories.delay_load_import_table(file, sections)? {
            table.descriptors()?.try_for_each(|row| row.map(|row| names.push(row.dll_name_rva.get(LE))))?;
        }
        Ok(names)
    };
    let text = |address: u32| {
        let (section, offset) = coff.locate(address as usize)?;
        let name = coff.bytes(&coff.sections[section]).get(offset..)?.iter().take_while(|&&byte| byte != 0);
        Some(name.take(LONGEST_NAME).map(|&byte| char::from(byte)).collect())
    };
    let libraries = names().ok().and_then(|names| names.into_iter().map(text).collect());
    Ok(Dependencies { libraries: libraries.context("its table of imports is malformed")?, ..Dependencies::default() })
}

impl Coff<'_> {
    /// The section of an image that holds an address or ends at it, and the offset there.
    pub(super) fn locate(&self, address: usize) -> Option<(usize, usize)> {
        let index = self.sections.partition_point(|section| section.addresses.start <= address).checked_sub(1)?;
        let addresses = &self.sections[index].addresses;
        Some((index, address.checked_sub(addresses.start)?)).filter(|_| address <= addresses.end)
    }
}

/// An image's checksum: the sum of its 16-bit words with the carries added back, plus its size.
#[derive(Default)]
pub struct Checksum {
    sum: u64,
    size: u64,
}

impl Checksum {
    pub fn value(&self) -> u32 {
        let folded = if self.sum == 0 { 0 } else { (self.sum - 1) % 0xffff + 1 };
        (folded + self.size) as u32
    }
}

impl Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (words, last) = bytes.as_chunks();
        let sum: u64 = words.iter().map(|&word| u64::from(u16::from_le_bytes(word))).sum();
        let sum = sum + last.first().map_or(0, |&byte| u64::from(byte));
        // Modulo 0xffff, a factor of 256 swaps the bytes of each word, which is what an odd start calls for.
        self.sum += sum << (8 * (self.size % 2));
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn the_checksum_does_not_depend_on_where_writes_end(parts: Vec<Vec<u8>>) {
            let whole = parts.concat();
            let words = whole.chunks(2).map(|word| u32::from(word[0]) | word.get(1).map_or(0, |&high| u32::from(high) << 8));
            let expected = words.fold(0, |sum, word| ((sum + word) & 0xffff) + ((sum + word) >> 16));
            let mut checksum = Checksum::default();
            parts.iter().for_each(|part| checksum.write_all(part).unwrap());
            prop_assert_eq!(checksum.value(), expected + whole.len() as u32);
        }
    }
}
