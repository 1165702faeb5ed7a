//! What `-verbose` prints, under LLVM's labels.

use std::time::Duration;

use crate::formats::compressed::{Header, Method};

pub fn of_compressing(header: &Header, level: i32, elapsed: Duration) -> String {
    format!(
        "Compressed bundle format version: {}\n\
         Total file size (including headers): {} bytes\n\
         Compression method used: zstd\n\
         Compression level: {level}\n\
         Binary size before compression: {} bytes\n\
         Binary size after compression: {} bytes\n\
         {}\n\
         Compression speed: {}\n\
         Truncated MD5 hash: {}\n",
        header.format as u8,
        grouped(header.total_size),
        grouped(header.raw_size),
        grouped(body_size(header)),
        ratios(header),
        speed(header, elapsed),
        hash(header),
    )
}

/// The hashes always match here, since a mismatch has already failed the call.
pub fn of_decompressing(header: &Header, elapsed: Duration) -> String {
    format!(
        "Compressed bundle format version: {}\n\
         Total file size (from header): {} bytes\n\
         Decompression method: {}\n\
         Size before decompression: {} bytes\n\
         Size after decompression: {} bytes\n\
         {}\n\
         Decompression speed: {}\n\
         Stored hash: {hash}\n\
         Recalculated hash: {hash}\n\
         Hashes match: Yes\n",
        header.format as u8,
        grouped(header.total_size),
        if header.method == Method::Zlib { "zlib" } else { "zstd" },
        grouped(body_size(header)),
        grouped(header.raw_size),
        ratios(header),
        speed(header, elapsed),
        hash = hash(header),
    )
}

fn grouped(number: u64) -> indicatif::HumanCount {
    indicatif::HumanCount(number)
}

fn body_size(header: &Header) -> u64 {
    header.total_size - header.format.header_size() as u64
}

fn ratios(header: &Header) -> String {
    let rate = header.raw_size as f64 / body_size(header) as f64;
    format!("Compression rate: {rate:.2}\nCompression ratio: {:.2}%", 100.0 / rate)
}

fn speed(header: &Header, elapsed: Duration) -> String {
    format!("{:.2} MB/s", header.raw_size as f64 / f64::from(1 << 20) / elapsed.as_secs_f64())
}

fn hash(header: &Header) -> String {
    format!("{:#016x}", u64::from_le_bytes(header.hash))
}
