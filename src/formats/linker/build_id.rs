//! The note that identifies a linked file.

use crate::formats::code_object::build_id;

/// How to fill the note. The sizes and the hashes are lld's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BuildId {
    /// This is `--build-id=fast`.
    Xxh3,
    /// This is `--build-id=md5` or `sha1`. lld takes only the size from the name.
    Blake3 {
        size: usize,
    },
    Given(Vec<u8>),
}

impl BuildId {
    /// The ID is the digest of the joined digests of the file's chunks, each this long.
    pub const CHUNK_SIZE: usize = 1 << 20;
    pub(super) const NOTE_HEADER_SIZE: u64 = build_id::HEADER_SIZE as u64;

    pub fn digest(&self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Xxh3 => xxhash_rust::xxh3::xxh3_64(bytes).to_le_bytes().to_vec(),
            Self::Blake3 { size } => blake3::hash(bytes).as_bytes()[..*size].to_vec(),
            Self::Given(id) => id.clone(),
        }
    }

    /// The whole note, with zeros in place of the ID.
    pub(super) fn blank_note(&self) -> Vec<u8> {
        build_id::note(&vec![0; self.digest(&[]).len()])
    }
}
