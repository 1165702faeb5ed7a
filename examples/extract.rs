// Usage: extract FILE. Writes 0.co, 1.co and so on into the current directory.
use std::error::Error;
use std::fs;

fn main() -> Result<(), Box<dyn Error>> {
    let file = fatlink::File::open(std::env::args_os().nth(1).ok_or("usage: extract FILE")?)?;
    let mut written = 0;
    for bundle in file.bundles()? {
        for (entry, code) in bundle.content()?.entries() {
            println!("{} {}", entry.id, entry.size);
            if !entry.entry_id().is_host() {
                fs::write(format!("{written}.co"), code)?;
                written += 1;
            }
        }
    }
    Ok(())
}
