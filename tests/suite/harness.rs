//! The tests behave the same whoever starts them.

use crate::support::{Run, Scratch};

#[test]
fn a_program_starts_with_default_signals_and_umask() {
    let status = Scratch::new().command("cat").arg("/proc/self/status").succeeds().stdout;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    // The C library keeps some of the real-time signals, from 32 on, for itself.
    let standard_signals = |name| u64::from_str_radix(field(name), 16).unwrap() & 0x7fff_ffff;
    assert_eq!((standard_signals("SigIgn:"), standard_signals("SigBlk:"), field("Umask:")), (0, 0, "0022"));
}

#[test]
fn that_holds_in_a_background_job() {
    let scratch = Scratch::new();
    let mut shell = scratch.command("bash");
    shell.args(["-c", "trap '' INT QUIT HUP TERM; umask 077; exec \"$@\"", "bash"]);
    let outcome = shell.arg(std::env::current_exe().unwrap()).arg("starts_with_default_signals").succeeds();
    assert!(outcome.stdout.contains("1 passed"), "{outcome:?}");
}
