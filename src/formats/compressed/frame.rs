//! zstd frames that never hold the container's magic, since shipped readers cut a bundle there.
//! No magic can span two frames, as zstd's own has none of its letters.

use std::io::{Seek, SeekFrom, Write};
use std::mem::replace;
use std::ops::Range;

use anyhow::{Result, ensure};
use memchr::memmem;

use super::header::MAGIC;
use super::matcher::{self, Matcher};
use super::window::{Window, steps};
use super::write::{DEFAULT_LEVEL, Options};
use super::zstd_context::{Directive, Encoder, Parameter};

/// Below this, zstd's own search at the default level finds more, and time does not matter.
const LEAST_FOR_OUR_MATCHER: usize = 256 << 10;

/// Writes `range` of the window as one frame, or as several if no single one avoids the magic.
pub fn write(
    window: &Window,
    range: Range<usize>,
    options: Options,
    sink: &mut (impl Write + Seek + Send),
) -> Result<()> {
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
    sink: &mut (impl Write + Seek + Send),
) -> Result<bool> {
    const CARRIED: usize = MAGIC.len() - 1;
    let frame_start = sink.stream_position()?;
    let is_ours = matches!(options.level, 0 | DEFAULT_LEVEL) && range.len() >= LEAST_FOR_OUR_MATCHER;
    let mut encoder = encoder(range.len(), options, is_ours)?;
    let mut matcher = is_ours.then(|| Matcher::new(range.len()));
    let content = |end: usize| window.up_to(end).map(|bytes| &bytes[range.start..]);
    let mut parsed = 0;
    let mut parse = |stop: Option<&(usize, Directive)>| match (&mut matcher, stop) {
        (Some(matcher), Some(&(end, _))) => {
            content(end).map(|data| matcher.parse(data, replace(&mut parsed, data.len())))
        }
        _ => Ok(Vec::new()),
    };
    // Starts with the end of the last output, to find a magic that spans two.
    let mut buffer = vec![0; (range.len() + 1024).min(512 << 10)];
    let mut encode = |matches, (end, directive)| {
        encoder.add_matches(matches);
        loop {
            let step = encoder.step(content(end)?, &mut buffer[CARRIED..], directive)?;
            let output = &buffer[..CARRIED + step.written];
            if memmem::find(output, MAGIC).is_some() {
                return sink.seek(SeekFrom::Start(frame_start)).map(|_| false).map_err(anyhow::Error::from);
            }
            sink.write_all(&output[CARRIED..])?;
            buffer.copy_within(step.written..step.written + CARRIED, 0);
            if step.finished {
                return Ok(true);
            }
        }
    };

    let stops = stops(range.clone(), block_ends);
    let mut matches = parse(stops.first())?;
    for (index, &stop) in stops.iter().enumerate() {
        // A thread that is free, or done with the MD5, codes one step while the next is searched.
        let (next, clean) = rayon::join(|| parse(stops.get(index + 1)), || encode(matches, stop));
        if !clean? {
            return Ok(false);
        }
        matches = next?;
    }
    Ok(true)
}

/// Where the content is handed to zstd, and what it is to do there.
fn stops(range: Range<usize>, block_ends: &[usize]) -> Vec<(usize, Directive)> {
    let on_the_way = steps(range.clone()).skip(1).map(|step| (step.start, Directive::ZSTD_e_continue));
    let flushes = block_ends.iter().map(|&end| (end, Directive::ZSTD_e_flush));
    let mut stops: Vec<_> = on_the_way.chain(flushes).chain([(range.end, Directive::ZSTD_e_end)]).collect();
    stops.sort_by_key(|&(end, _)| end);
    stops
}

fn encoder<'a>(size: usize, options: Options, takes_matches: bool) -> Result<Encoder<'a>> {
    const LITERAL_COMPRESSION: Parameter = Parameter::ZSTD_c_experimentalParam5;
    const FIND_REPEATED_OFFSETS: Parameter = Parameter::ZSTD_c_experimentalParam19;
    const LEAST_TABLE_LOG: i32 = 6;
    const ENABLE: i32 = 1;
    const DISABLE: i32 = 2;
    let mut parameters = vec![(Parameter::ZSTD_c_compressionLevel, options.level), (Parameter::ZSTD_c_checksumFlag, 1)];
    parameters.extend(options.raw_literals.then_some((LITERAL_COMPRESSION, DISABLE)));
    if takes_matches {
        parameters.extend([(Parameter::ZSTD_c_windowLog, matcher::WINDOW_LOG as i32), (FIND_REPEATED_OFFSETS, ENABLE)]);
        // zstd would clear tables that it then has no use for.
        parameters
            .extend([Parameter::ZSTD_c_hashLog, Parameter::ZSTD_c_chainLog].map(|table| (table, LEAST_TABLE_LOG)));
    } else {
        parameters.push((Parameter::ZSTD_c_enableLongDistanceMatching, ENABLE));
    }
    Encoder::new(size, &parameters, takes_matches)
}
