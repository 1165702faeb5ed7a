// Usage: extract FILE. Writes 0.co, 1.co and so on into the current directory.
use std::fs;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let file = fs::read(std::env::args_os().nth(1).context("usage: extract FILE")?)?;
    let mut written = 0;
    for bundle in fatlink::bundles(&file)? {
        for entry in bundle.entries() {
            println!("{} {}", entry.id, entry.size);
        }
        bundle.extract(|_, code| {
            if !code.is_empty() {
                fs::write(format!("{written}.co"), code)?;
                written += 1;
            }
            Ok(())
        })?;
    }
    Ok(())
}
