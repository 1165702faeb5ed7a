//! Links kernel objects without LLVM: into one code object, or into a whole fat binary.

mod inputs;

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;

use self::inputs::Linked;
use crate::formats::kernel::{self, BuildId, LinkOptions, Object, OutputKind, Unsupported};
use crate::io::{AtPath, Output, quoted, threads};

#[derive(Debug)]
pub struct Request {
    pub inputs: Vec<PathBuf>,
    pub output: PathBuf,
    pub options: LinkOptions,
}

pub enum Outcome {
    Linked {
        input_bytes: u64,
        output_bytes: u64,
    },
    /// Why this is a job for the real linker. Nothing has been written.
    Unsupported(String),
}

pub fn link(request: &Request) -> Result<Outcome> {
    let linked = match plan(request) {
        Err(error) if error.is::<Unsupported>() => return Ok(Outcome::Unsupported(format!("{error:#}"))),
        other => other?,
    };
    threads::parallel_if_large(linked.image.size(), || write(&linked, request))?;
    let input_bytes = linked.files.iter().map(|file| file.size).sum();
    Ok(Outcome::Linked { input_bytes, output_bytes: linked.image.size() })
}

fn plan(request: &Request) -> Result<Linked<'_>> {
    let keep_locals = request.options.keep_locals;
    let (found, names) =
        inputs::scan(&request.inputs, |bytes, path, names| Object::parse(bytes, quoted(path), keep_locals, names))?;
    let (files, objects): (Vec<_>, _) = found.into_iter().unzip();
    let image = threads::parallel_up_to(files.len() / 256, || kernel::link(objects, &names, &request.options))?;
    Ok(Linked { image, files })
}

/// Each chunk is gathered, hashed and written while it is still in the processor's cache.
fn write(linked: &Linked, request: &Request) -> Result<()> {
    let output = match request.options.kind {
        OutputKind::Shared => Output::create_executable(&request.output)?,
        OutputKind::Relocatable => Output::create(&request.output)?,
    };
    let size = linked.image.size();
    let build_id = request.options.build_id.as_ref();
    let chunks = (0..size.div_ceil(BuildId::CHUNK_SIZE as u64) as usize).into_par_iter();
    let digests = chunks.map_init(Vec::new, |chunk, index| {
        let offset = (index * BuildId::CHUNK_SIZE) as u64;
        chunk.resize((size - offset).min(BuildId::CHUNK_SIZE as u64) as usize, 0);
        linked.read_at(offset, chunk)?;
        output.file().write_all_at(chunk, offset).at(&request.output)?;
        Ok(build_id.map(|build_id| build_id.digest(chunk)).unwrap_or_default())
    });
    let digests = digests.collect::<Result<Vec<_>>>()?;
    if let Some((build_id, offset)) = build_id.zip(linked.image.build_id_offset()) {
        output.file().write_all_at(&build_id.digest(&digests.concat()), offset).at(&request.output)?;
    }
    output.commit()
}
