//! The linker role: device links, done here where we can, and host links, done by the real linker.

mod kind;

use std::ffi::{OsStr, OsString};
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;

use self::kind::Kind;
use super::stand_in::{self, Attempt, StandIn, Tool};
use super::{Call, device_flags, progress};
use crate::formats::response_file;
use crate::jobs::host_link::{self, Compression};
use crate::jobs::link::{self, Outcome};
use crate::settings::Settings;
use crate::toolchain::link_line::LinkLine;
use crate::toolchain::{Caller, HOST_LINKERS, LLD, RealTool, Wanted, bitcode, device_link};

pub fn run(call: &Call, settings: &Settings) -> Result<ExitCode> {
    stand_in::serve(Tool::Linker, settings, |stand_in| {
        // What is wrong with a response file is the real linker's to say; to us it is an input of no known kind.
        let words = response_file::expand(&call.args).unwrap_or_else(|_| call.args.clone());
        let line = &LinkLine::parse(&words);
        let given = stand_in::forwardable(&call.args, &words);
        Link { stand_in, name: &call.name(), line, given }.serve()
    })
}

struct Link<'a, 's> {
    stand_in: &'a mut StandIn<'s>,
    /// The name that we were called by.
    name: &'a str,
    line: &'a LinkLine<'a>,
    given: &'a [OsString],
}

impl Link<'_, '_> {
    fn serve(mut self) -> Result<ExitStatus> {
        let kind = Kind::of(self.line);
        if kind == Kind::Probe {
            let linker = self.host_linker("a question about the linker")?;
            return self.stand_in.hand_over(&linker, self.given);
        }
        self.stand_in.record.output = Some(self.line.output().to_string_lossy().into_owned());
        let may_be_for_device = self.name == LLD || !self.is_called_as_linker();
        if kind == Kind::Host || (kind == Kind::Unknown && !may_be_for_device) {
            return self.link_host();
        }
        let (words, settings) = (self.line.words, self.stand_in.settings);
        match self.stand_in.attempt(|| link_natively(words, settings))? {
            None => Ok(ExitStatus::default()),
            Some(reason) if kind == Kind::Device => self.forward_device(reason),
            Some(_) => self.link_host(),
        }
    }

    fn forward_device(self, reason: String) -> Result<ExitStatus> {
        let settings = self.stand_in.settings;
        let wanted = device_link::wanted(self.line, settings);
        let lld = self.stand_in.real_tool(&wanted, &Caller::of_this_process(), reason)?;

        let and_flags = |words: &[OsString]| [words, settings.smallest.then(|| "-x".into()).as_slice()].concat();
        if !device_link::is_large(self.line, settings) {
            return self.stand_in.hand_over(&lld, &and_flags(self.given));
        }
        let words = and_flags(self.line.words);
        let (status, batches) = device_link::run(&lld, &LinkLine::parse(&words), &and_flags(self.given), settings)?;
        self.stand_in.record.batches = batches;
        Ok(status)
    }

    fn link_host(mut self) -> Result<ExitStatus> {
        let linker = self.host_linker("a host link")?;
        let linked = host_link::link(&linker, self.line, self.given, self.stand_in.settings)?;

        self.stand_in.record.batches = linked.batches;
        let detail = match linked.compression {
            Compression::NotTried => String::new(),
            Compression::NoDeviceCode => " with no device code".to_owned(),
            Compression::LeftPlain(reason) => format!(", left plain: {reason}"),
            Compression::Done { before, after } => {
                self.stand_in.note_sizes(before, after);
                ", then compressed".to_owned()
            }
        };
        self.stand_in.record.reason = Some(format!("a host link{detail}"));
        if let Some(wall) = linked.past_the_wall {
            let message = format!(
                "{}: error: {} of device code pushes the rest of the program out of reach of 32-bit offsets (2 GiB), \
                 and {}; link with GNU ld or lld (-fuse-ld=bfd, -fuse-ld=lld) and their built-in layout, or build \
                 for fewer GPUs\n",
                self.name,
                progress::size(wall.device_bytes),
                wall.obstacle,
            );
            let _ = std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes());
        }
        Ok(linked.status)
    }

    /// The linker whose name we were called by, or else the one that the line was written for.
    fn host_linker(&mut self, reason: &str) -> Result<RealTool> {
        let (settings, caller) = (self.stand_in.settings, Caller::of_this_process());
        // gcc and clang give other linkers a plugin for bitcode.
        let bitcode =
            if self.line.has(&["plugin"]) || caller.is_driver { None } else { bitcode::newest_producer(self.line) };
        let name = match &caller.linker {
            _ if self.is_called_as_linker() => self.name.to_owned(),
            Some(chosen) => format!("ld.{chosen}"),
            None if bitcode.is_some() || !self.line.flavor().is_empty() => LLD.to_owned(),
            None if Wanted::linker(HOST_LINKERS[0], settings).find(&caller).is_ok() => HOST_LINKERS[0].to_owned(),
            None => LLD.to_owned(),
        };
        let mut wanted = Wanted::linker(OsStr::new(&name), settings);
        wanted.oldest_release = bitcode;
        self.stand_in.real_tool(&wanted, &caller, reason.to_owned())
    }

    fn is_called_as_linker(&self) -> bool {
        !self.name.contains("fatlink")
    }
}

fn link_natively(words: &[OsString], settings: &Settings) -> Result<Attempt> {
    Ok(match device_flags::parse(words, settings.smallest).map(|request| link::link(&request)) {
        Ok(outcome) => match outcome? {
            Outcome::Linked { input_bytes, output_bytes } => Attempt::Done { input_bytes, output_bytes },
            Outcome::Unsupported(reason) => Attempt::Forward(reason),
        },
        Err(reason) => Attempt::Forward(reason),
    })
}
