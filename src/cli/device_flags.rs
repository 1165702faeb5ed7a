//! The flags of a device link: the few that Tensile and clang pass for kernel objects.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::formats::kernel::{BuildId, LinkOptions, OutputKind};
use crate::jobs::link::Request;

#[derive(Clone, Copy)]
enum Meaning {
    Kind(OutputKind),
    Output,
    BuildId,
    DiscardLocals,
    /// A relocation against an undefined symbol fails either way, and an unused one never does.
    NoUndefined,
    PluginOption,
    Emulation,
}

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    /// After `=`, or as the next argument.
    Value,
    /// After `=` only.
    OptionalValue,
}

/// lld takes most long names with one dash as well, but reads `-output` as `-o utput`.
const FLAGS: &[(&[&str], Takes, Meaning)] = &[
    (&["-shared", "--shared", "-Bshareable"], Takes::Nothing, Meaning::Kind(OutputKind::Shared)),
    (&["-r", "-relocatable", "--relocatable"], Takes::Nothing, Meaning::Kind(OutputKind::Relocatable)),
    (&["-o", "--output"], Takes::Value, Meaning::Output),
    (&["-build-id", "--build-id"], Takes::OptionalValue, Meaning::BuildId),
    (&["-x", "-discard-all", "--discard-all"], Takes::Nothing, Meaning::DiscardLocals),
    (&["-no-undefined", "--no-undefined"], Takes::Nothing, Meaning::NoUndefined),
    (&["-plugin-opt", "--plugin-opt"], Takes::Value, Meaning::PluginOption),
    (&["-m"], Takes::Value, Meaning::Emulation),
];

/// Plugin options that only steer the compilation of bitcode. Others make lld write other files.
const CODE_GENERATION_OPTIONS: [&str; 7] = ["mcpu=", "-mattr=", "-amdgpu-", "O0", "O1", "O2", "O3"];

/// The request that `args` make, with response files already expanded, or the reason to forward them.
pub fn parse(args: &[OsString], smallest: bool) -> Result<Request, String> {
    let (mut inputs, mut output) = (Vec::with_capacity(args.len()), OsStr::new("a.out"));
    let (mut kind, mut build_id, mut keep_locals) = (None, None, !smallest);
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        if !arg.as_bytes().starts_with(b"-") {
            inputs.push(arg.into());
            continue;
        }
        let unknown = || format!("the option {}", arg.display());
        let (name, joined) = split_at_equals(arg);
        let flag = FLAGS.iter().find(|(names, ..)| names.iter().any(|known| name == *known));
        let &(_, takes, meaning) = flag.ok_or_else(unknown)?;
        let value = match (takes, joined) {
            (Takes::Nothing, Some(_)) => return Err(unknown()),
            (Takes::Value, None) => Some(args.next().ok_or_else(unknown)?.as_os_str()),
            _ => joined,
        };
        let text = value.and_then(OsStr::to_str);
        let unknown_value = || format!("the option {}={}", name.display(), value.unwrap_or_default().display());
        match meaning {
            Meaning::Kind(asked) if *kind.get_or_insert(asked) != asked => return Err("both -r and -shared".into()),
            Meaning::Kind(_) | Meaning::NoUndefined => {}
            Meaning::Output => output = value.filter(|path| !path.is_empty()).ok_or_else(unknown_value)?,
            Meaning::BuildId => build_id = parse_build_id(value).ok_or_else(unknown_value)?,
            Meaning::DiscardLocals => keep_locals = false,
            Meaning::PluginOption if text.is_some_and(only_steers_code_generation) => {}
            Meaning::Emulation if text == Some("elf64_amdgpu") => {}
            Meaning::PluginOption | Meaning::Emulation => return Err(unknown_value()),
        }
    }
    if inputs.is_empty() {
        return Err("a link with no inputs".into());
    }
    let kind = kind.ok_or("a link with neither -shared nor -r")?;
    Ok(Request { inputs, output: output.into(), options: LinkOptions { kind, build_id, keep_locals } })
}

/// A flag of one letter takes an `=` as part of its value, so it is never split.
fn split_at_equals(arg: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let bytes = arg.as_bytes();
    match bytes.iter().position(|&byte| byte == b'=') {
        Some(at @ 3..) => (OsStr::from_bytes(&bytes[..at]), Some(OsStr::from_bytes(&bytes[at + 1..]))),
        _ => (arg, None),
    }
}

fn only_steers_code_generation(option: &str) -> bool {
    let matches = |known: &&str| if known.ends_with(['=', '-']) { option.starts_with(known) } else { option == *known };
    CODE_GENERATION_OPTIONS.iter().any(matches)
}

/// `Some(None)` is `--build-id=none`.
fn parse_build_id(kind: Option<&OsStr>) -> Option<Option<BuildId>> {
    Some(Some(match kind.map_or(Some("sha1"), OsStr::to_str)? {
        "none" => return Some(None),
        "fast" => BuildId::Xxh3,
        "md5" => BuildId::Blake3 { size: 16 },
        "sha1" | "tree" => BuildId::Blake3 { size: 20 },
        "uuid" => {
            let mut id = vec![0; 16];
            rustix::rand::getrandom(&mut id[..], rustix::rand::GetRandomFlags::empty()).ok()?;
            BuildId::Given(id)
        }
        other => BuildId::Given(parse_hex(other.strip_prefix("0x")?)?),
    }))
}

fn parse_hex(digits: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|value| value as u8);
    let (pairs @ [_, ..], []) = digits.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?)).collect()
}
