//! SYCL images that the file restores itself, from one stream, before anything registers them.
//!
//! No record and no address changes, so the records say where the images are, as they do in a plain file.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use object::elf::{EM_X86_64, SHF_WRITE};

use super::region::Region;
use super::sycl;
use crate::base::{Joined, Source};
use crate::formats::bundle::{Bundle, EntryRow};
use crate::formats::container::code::{DeviceCode, Form, Replacement};
use crate::formats::elf::{self, AddedSections, Elf, FirstCode, HollowParts, pointers};
use crate::formats::runtime::Platform;
use crate::formats::self_inflating::stream::{self, ImageStream};
use crate::formats::self_inflating::stub;

pub const PINNED: &str = "it is part of the stream of a self-inflating file; decompress the file first";

/// An image in the stream. Every runtime loads it, because the runtime sees a plain image.
struct StreamedImage;

impl Form for StreamedImage {
    fn platform(&self) -> Platform {
        Platform::Sycl
    }

    fn is_in_stream(&self) -> bool {
        true
    }
}

/// Sets each [`DeviceCode::stream_obstacle`] of a host file.
pub fn note_obstacles(elf: &Elf, regions: &[Region], code: &mut [DeviceCode]) {
    for code in code.iter_mut().filter(|code| code.pinned.is_some()) {
        code.stream_obstacle = code.pinned.clone().map(Cow::Owned);
    }
    for region in regions.iter().filter(|region| !elf.is_relocatable() && region.openmp.is_none()) {
        let (section, images) = (&elf.sections[region.section], &mut code[region.code_indices.clone()]);
        let obstacle = match () {
            () if elf.header.machine != EM_X86_64 => Some("only x86-64 files can decompress themselves"),
            () if images.iter().any(|image| image.is_compressed()) => {
                Some("its SYCL images are compressed one by one; only plain ones can share a stream")
            }
            () if elf::inner_pages(section).is_empty() => Some("its SYCL images do not fill a page"),
            () if section.has_flag(SHF_WRITE) => Some("its SYCL images are writable"),
            () if region.symbols.iter().any(|(symbol, _)| !symbol.is_local()) => {
                Some("another file could read its SYCL images by their names before they are restored")
            }
            () if AddedSections::find(elf).is_some() => Some("it has a stream already"),
            () => None,
        };
        images.iter_mut().for_each(|image| image.stream_obstacle = obstacle.map(Cow::Borrowed));
    }
}

/// The file's stream, once it is known to be sound and to be decompressed at start-up.
fn stream_of<'a>(elf: &Elf<'a>) -> Result<(AddedSections, ImageStream<'a>)> {
    let added = AddedSections::find(elf).context("the stream of its images has been removed")?;
    let (stub, section) = (&elf.sections[added.stub], &elf.sections[added.stream]);
    let stream = ImageStream::parse(elf.bytes(section))?;
    ensure!(
        stream.address == section.address
            && stub::finds_stream(elf.bytes(stub), section.address.wrapping_sub(stub.address), section.size)
            && FirstCode::find(elf)?.address == stub.address,
        "it would no longer restore its images when it is loaded"
    );
    Ok((added, stream))
}

/// Adds the images of a section that was hollowed out. Each counts as stored in a share of the stream, by its size.
pub fn scan<'a>(elf: &Elf<'a>, hollow: HollowParts, id: &str, code: &mut Vec<DeviceCode<'a>>) -> Result<()> {
    let (added, stream) = stream_of(elf)?;
    let range = stream.range_at(elf.sections[hollow.middle].addresses())?;
    let mut content = Joined::of(elf.bytes(&elf.sections[hollow.head]));
    content.push(range.decompress()?);
    content.push(elf.bytes(&elf.sections[hollow.tail]));

    let mut as_loaded = elf.clone();
    as_loaded.sections[hollow.head] = hollow.whole(elf);
    ensure!(as_loaded.sections[hollow.head].size as u64 == content.size(), "a part of it has been removed");
    let records = sycl::records(&as_loaded, &pointers::find(&as_loaded, hollow.head)?)?;

    let total = records.places().map(|place| place.len() as u128).sum::<u128>();
    let range_start = elf.sections[added.stream].offset + range.place.start;
    let (mut raw_so_far, mut start) = (0, range_start);
    for place in records.places() {
        let mut image = vec![0; place.len()];
        content.read_at(place.start as u64, &mut image)?;
        raw_so_far += place.len() as u128;
        let end = range_start + (raw_so_far * range.place.len() as u128 / total) as usize;
        let entry = EntryRow { id: id.to_owned(), offset: 0, size: place.len() as u64 };
        code.push(DeviceCode::new(
            &StreamedImage,
            start,
            Bundle::decompressed(&elf.file[start..end], image, vec![entry]),
        ));
        start = end;
    }
    Ok(())
}

/// What becomes of a file's stream in a rewrite.
pub enum StreamChange {
    /// A stream is made from the sections at these addresses.
    Add(Vec<usize>),
    Remove,
}

impl StreamChange {
    /// Takes the replacements that concern the stream out of `new`. A section goes into it or stays as a whole.
    pub fn take(elf: &Elf, regions: &[Region], code: &[DeviceCode], new: &mut [Option<Replacement>]) -> Option<Self> {
        let joins = |new: &Option<Replacement>| new.as_ref().is_some_and(|new| new.joins_stream);
        let joining = regions.iter().filter(|region| new[region.code_indices.clone()].iter().any(joins));
        let sections = Vec::from_iter(joining.map(|region| elf.sections[region.section].address));
        let concerned = code.iter().zip(new).filter(|(code, new)| code.form.is_in_stream() || joins(new));
        let taken = concerned.filter_map(|(_, new)| new.take()).count();
        (taken > 0).then_some(if sections.is_empty() { Self::Remove } else { Self::Add(sections) })
    }

    pub fn apply<'a>(&self, elf: &Elf<'a>) -> Result<Joined<'a>> {
        match self {
            Self::Add(addresses) => with_stream(elf, addresses),
            Self::Remove => without_stream(elf),
        }
    }
}

fn with_stream<'a>(elf: &Elf<'a>, addresses: &[usize]) -> Result<Joined<'a>> {
    let (mut indices, mut contents) = (Vec::new(), Vec::new());
    for (index, section) in elf.sections.iter().enumerate() {
        if super::is_device_section(section) && addresses.contains(&section.address) {
            let pages = elf::inner_pages(section);
            indices.push(index);
            contents.push((pages.start, &elf.bytes(section)[pages.start - section.address..][..pages.len()]));
        }
    }
    let (first, (stub_address, address)) = (FirstCode::find(elf)?, elf::added_addresses(elf));
    let stream = stream::write(address, first.address, &contents)?;
    let stub = stub::for_stream(address - stub_address, stream.len());
    elf::hollow_out(elf, &indices, &first, stub, stream)
}

fn without_stream<'a>(elf: &Elf<'a>) -> Result<Joined<'a>> {
    let (added, stream) = stream_of(elf)?;
    let heads = elf.sections.iter().enumerate().filter(|(_, section)| super::is_device_section(section));
    let hollows = Vec::from_iter(heads.filter_map(|(index, _)| HollowParts::after(elf, index)));
    ensure!(hollows.len() == stream.ranges.len(), "its stream does not match its sections");
    let contents = hollows.into_iter().map(|hollow| {
        let range = stream.range_at(elf.sections[hollow.middle].addresses())?;
        Ok((hollow, range.decompress()?))
    });
    elf::refill(elf, added, contents.collect::<Result<_>>()?, stream.next)
}
