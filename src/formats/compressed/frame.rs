//! zstd frames that never hold the container's magic, since shipped readers cut a bundle there.
//! No magic can span two frames, as zstd's own has none of its letters.

use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;

use anyhow::{Result, ensure};
use memchr::memmem;

use super::header::MAGIC;
use super::matcher::{self, Matcher};
use super::window::{Window, steps};
use super::write::{DEFAULT_LEVEL, Options};
use super::zstd_context::{Directive, Encoder, Parameter};

/// Below this, zstd's own search at the default level finds more, and time does not matter.
const LEAST_FOR_OUR_MATCHER: usize = 1 << 20;

/// Writes `range` of the window as one frame, or as several if no single one avoids the magic.
pub fn write(window: &Window, range: Range<usize>, options: Options, sink: &mut (impl Write + Seek)) -> Result<()> {
    if try_frame(window, range.clone(), &[], options, sink)? {
        return Ok(());
    }
    // Ending a block inside each magic of the content keeps its letters apart among the literals,
    // and moving every other block's end changes whatever spelled it by chance.
    let magics = memmem::find_iter(&window.up_to(range.end)?[range.start..], MAGIC);
    let block_ends: Vec<_> = [1].into_iter().chain(magics.map(|at| at + 2)).map(|end| range.start + end).collect();
    ensure!(range.len() > 1, "cannot keep the container's magic out of its data");
    if try_frame(window, range.clone(), &block_ends, options, sink)? {
        return Ok(());
    }
    let middle = range.start.midpoint(range.end);
    write(window, range.start..middle, options, sink)?;
    write(window, middle..range.end, options, sink)
}

/// Takes the frame back and returns false if it would hold the magic.
fn try_frame(
    window: &Window,
    range: Range<usize>,
    block_ends: &[usize],
    options: Options,
    sink: &mut (impl Write + Seek),
) -> Result<bool> {
    const CARRIED: usize = MAGIC.len() - 1;
    let frame_start = sink.stream_position()?;
    let mut encoder = encoder(range.len(), options)?;
    // Starts with the end of the last output, to find a magic that spans two.
    let mut buffer = vec![0; (range.len() + 1024).min(512 << 10)];
    let mut position = range.start;
    let flushes = block_ends.iter().map(|&end| (end, Directive::ZSTD_e_flush));
    for (end, directive) in flushes.chain([(range.end, Directive::ZSTD_e_end)]) {
        let on_the_way = steps(position..end).skip(1).map(|step| (step.start, Directive::ZSTD_e_continue));
        for (stop, directive) in on_the_way.chain([(end, directive)]) {
            let content = &window.up_to(stop)?[range.start..];
            loop {
                let step = encoder.step(content, &mut buffer[CARRIED..], directive)?;
                let output = &buffer[..CARRIED + step.written];
                if memmem::find(output, MAGIC).is_some() {
                    sink.seek(SeekFrom::Start(frame_start))?;
                    return Ok(false);
                }
                sink.write_all(&output[CARRIED..])?;
                buffer.copy_within(step.written..step.written + CARRIED, 0);
                if step.finished {
                    break;
                }
            }
        }
        position = end;
    }
    Ok(true)
}

fn encoder<'a>(size: usize, options: Options) -> Result<Encoder<'a>> {
    const LITERAL_COMPRESSION: Parameter = Parameter::ZSTD_c_experimentalParam5;
    const FIND_REPEATED_OFFSETS: Parameter = Parameter::ZSTD_c_experimentalParam19;
    const ENABLE: i32 = 1;
    const DISABLE: i32 = 2;
    let mut parameters = vec![(Parameter::ZSTD_c_compressionLevel, options.level), (Parameter::ZSTD_c_checksumFlag, 1)];
    parameters.extend(options.raw_literals.then_some((LITERAL_COMPRESSION, DISABLE)));
    if matches!(options.level, 0 | DEFAULT_LEVEL) && size >= LEAST_FOR_OUR_MATCHER {
        parameters.extend([(Parameter::ZSTD_c_windowLog, matcher::WINDOW_LOG as i32), (FIND_REPEATED_OFFSETS, ENABLE)]);
        return Encoder::new(size, &parameters, Some(Matcher::new(size)));
    }
    parameters.push((Parameter::ZSTD_c_enableLongDistanceMatching, ENABLE));
    Encoder::new(size, &parameters, None)
}
