//! Runs `runtimes/hip.table`, a test for each row.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use libtest_mimic::{Failed, Trial};

use crate::generator::{GFX90A, GFX1030, Library};
use crate::inline_script;
use crate::support::{Hip, Run, Scratch, Snapshot, noise, project};

const KERNELS: usize = 8;

/// Read when the test runs, so that a new row needs no compiler.
fn text(name: &str) -> String {
    std::fs::read_to_string(project("tests/cases/runtimes").join(name)).unwrap()
}

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![Trial::test("runtimes/hip/stock files", stock_files_load_completely)];
    let table = text("hip.table");
    let mut section = "";
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(name) = line.strip_prefix('[') {
            section = name.trim_end_matches(']');
            continue;
        }
        trials.extend(choices(line).into_iter().map(|row| {
            let fields = Vec::from_iter(row.split_ascii_whitespace());
            Trial::test(format!("runtimes/hip/{section}/{} {}", fields[0], fields[6..].join(" ")), move || {
                let problems = problems_of(&row);
                if problems.is_empty() { Ok(()) } else { Err(problems.join("\n\n").into()) }
            })
        }));
    }
    trials
}

/// A row for each choice of each `<a|b>`.
fn choices(row: &str) -> Vec<String> {
    let Some((before, rest)) = row.split_once('<') else { return vec![row.to_owned()] };
    let (options, after) = rest.split_once('>').unwrap();
    options.split('|').flat_map(|option| choices(&format!("{before}{option}{after}"))).collect()
}

fn problems_of(row: &str) -> Vec<String> {
    let fields: Vec<_> = row.split_ascii_whitespace().collect();
    let [gpu, stock, stored, on_6_1, on_6_3, on_7, ref command @ ..] = fields[..] else { panic!("a short row: {row}") };
    let (scratch, command) = (INPUTS.restore(), command.join(" "));
    // The command may overwrite its inputs.
    let stock = scratch.write("stock", scratch.read(stock));
    let outcome = shell(&scratch, &command).outcome();
    if outcome.code != Some(0) {
        return vec![format!("{command}\n{outcome:?}")];
    }

    let mut problems = Vec::new();
    let found = how_stored(&scratch.read("out"));
    if found != stored {
        problems.push(format!("{command}\nwrote {found}, not {stored}: {outcome:?}"));
    }
    for (hip, expected) in Hip::ALL.into_iter().zip([on_6_1, on_6_3, on_7]).filter(|(_, expected)| *expected != "-") {
        let after = load(hip, gpu, &scratch.path("out"));
        let found = match &after {
            Err(_) if expected == "gone" => "gone",
            Err(_) => "no",
            Ok(_) if after == load(hip, gpu, &stock) => "same",
            Ok(_) => "wrong",
        };
        if found != expected {
            let [before, after] = [load(hip, gpu, &stock), after].map(|loaded| format!("{loaded:?}"));
            problems.push(format!("{command}\n{hip:?} on {gpu}: {found}, not {expected}\n{before:.300}\n{after:.300}"));
        }
        for (option, passes) in [(None, matches!(found, "same" | "gone")), (Some(gpu), found == "same")] {
            let mut verify = scratch.fatlink("verify out --rocm");
            let verdict = verify.arg(hip.release()).args(option.map(|gpu| format!("--gpu={gpu}"))).outcome();
            if verdict.code != Some(if passes { 0 } else { 1 }) {
                problems.push(format!("{command}\n{hip:?} on {gpu}: {found}, but {verify:?} returns {verdict:?}"));
            }
        }
    }
    problems
}

/// The newest form that any device code in the file has.
fn how_stored(file: &[u8]) -> &'static str {
    let forms = [("CCOB\x03\0", "format-3"), ("CCOB\x02\0", "format-2"), ("__CLANG_OFFLOAD_BUNDLE__", "plain")];
    let found = forms.into_iter().find(|(magic, _)| memchr::memmem::find(file, magic.as_bytes()).is_some());
    found.map_or("bare", |(_, form)| form)
}

/// Many rows share a stock file, so each runtime is started once for each content.
fn load(hip: Hip, gpu: &str, file: &Path) -> Result<Vec<String>, String> {
    type Loaded = Arc<OnceLock<Result<Vec<String>, String>>>;
    static KNOWN: LazyLock<Mutex<HashMap<String, Loaded>>> = LazyLock::new(Mutex::default);
    let key = format!("{hip:?} {gpu} {}", blake3::hash(&std::fs::read(file).unwrap()));
    let loaded = KNOWN.lock().unwrap().entry(key).or_default().clone();
    loaded.get_or_init(|| hip.load(gpu, file)).clone()
}

fn shell(scratch: &Scratch, script: &str) -> Command {
    let mut bash = inline_script("runtimes", scratch, script);
    for (name, hip) in [("HIP_6", Hip::V6_3), ("HIP_7", Hip::V7)] {
        bash.env(name, hip.library());
    }
    bash
}

static INPUTS: LazyLock<Snapshot> = LazyLock::new(|| {
    let scratch = Scratch::new();
    for gpu in [GFX90A, GFX1030] {
        Library::new(gpu, 1).write(&scratch.path("kernels").join(gpu.name), 0..KERNELS).unwrap();
    }
    let bytes = [noise(1, 3000), b"CCOB".into(), noise(2, 3000), b"damage me".into(), noise(3, 3000)].concat();
    scratch.write("noise.h", bytes.iter().map(|byte| format!("{byte},")).collect::<String>());
    shell(&scratch, &text("inputs.sh")).succeeds();
    scratch.snapshot()
});

/// Two loads that found nothing would be equal, too.
fn stock_files_load_completely() -> Result<(), Failed> {
    let scratch = INPUTS.restore();
    for hip in Hip::ALL {
        for (file, images, kernels, variables) in [("gfx90a.co", 1, KERNELS, 0), ("plugin-bfd.so", 2, 4, 8)] {
            let lines = load(hip, "gfx90a", &scratch.path(file)).unwrap();
            let count = |part| lines.iter().filter(|line| line.contains(part)).count();
            let found = (count("image size="), count(" entry=0x"), count(" at=0x"));
            assert_eq!(found, (images, kernels, variables), "{file} on {hip:?}: {lines:#?}");
        }
    }
    Ok(())
}
