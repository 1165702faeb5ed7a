//! Links that must fail: with one line that names the files, and with the old output intact.

use super::{assemble, kernel_source, kernels, lld, native};
use crate::support::{Run, Scratch, llvm};

/// Runs in the default mode, so that a forwarded call would show by its other wording.
#[track_caller]
fn fails(scratch: &Scratch, args: &str, message: &str) {
    scratch.write("out", "old");
    let before = scratch.names();
    let outcome = scratch.fatlink("ld -shared -o out").words(args).fails_with(message);
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
    assert_eq!(scratch.read("out"), b"old");
    assert_eq!(scratch.names(), before);
}

/// lld fails too, with the words that `message` has before its first colon.
#[track_caller]
fn fails_like_lld(scratch: &Scratch, args: &str, message: &str) {
    lld(scratch, "-shared -o theirs").words(args).fails_with(message.split(':').next().unwrap());
    fails(scratch, args, message);
}

#[test]
fn a_symbol_with_two_definitions() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "", &kernel_source("twin"));
    scratch.write("b.o", scratch.read("a.o"));
    fails_like_lld(&scratch, "a.o b.o", "duplicate symbol: twin, defined in 'a.o' and in 'b.o'");
    fails_like_lld(&scratch, "a.o a.o", "duplicate symbol: twin, defined in 'a.o' and in 'a.o'");
}

#[test]
fn a_relocation_against_an_undefined_symbol() {
    let scratch = Scratch::new();
    let source = ".section .rodata,\"a\"\n.quad lost@rel64\n";
    assemble(&scratch, "a.o", "", source);
    fails_like_lld(&scratch, "--no-undefined a.o", "undefined symbol: lost, referenced by 'a.o'");
    lld(&scratch, "-shared a.o -o theirs").fails_with("lost");
    fails(&scratch, "a.o", "undefined symbol: lost, referenced by 'a.o'");
    assemble(&scratch, "b.o", "", &format!(".protected lost\n{source}"));
    fails_like_lld(&scratch, "b.o", "undefined protected symbol: lost, referenced by 'b.o'");
}

#[test]
fn objects_for_different_targets() {
    let scratch = Scratch::new();
    assemble(&scratch, "any.o", "", "");
    assemble(&scratch, "gfx942.o", "-mcpu=gfx942", "");
    assemble(&scratch, "v5.o", "-mcode-object-version=5", "");
    assemble(&scratch, "on.o", "-mcpu=gfx90a:xnack+", "");
    assemble(&scratch, "off.o", "-mcpu=gfx90a:xnack-", "");
    let message = "incompatible mach: 'gfx942.o' is for gfx942 (code object v4), but 'any.o' is for gfx90a";
    fails_like_lld(&scratch, "any.o gfx942.o", message);
    let message = "incompatible ABI version: 'v5.o' is for gfx90a (code object v5), but 'any.o' is for gfx90a";
    fails_like_lld(&scratch, "any.o v5.o", message);
    let message = "incompatible xnack: 'off.o' is for gfx90a:xnack- (code object v4), but 'on.o' is for gfx90a:xnack+";
    fails_like_lld(&scratch, "any.o on.o off.o", message);

    assemble(&scratch, "one.o", "-mcpu=gfx11-generic -mcode-object-version=6", "");
    let mut two = scratch.read("one.o");
    two[51] = 2;
    scratch.write("two.o", two);
    fails_like_lld(&scratch, "one.o two.o", "incompatible generic version: 'two.o'");
}

#[test]
fn bad_input_is_named() {
    let scratch = Scratch::new();
    assemble(&scratch, "good.o", "", &kernel_source("good"));
    let good = scratch.read("good.o");
    scratch.write("empty.o", "");
    scratch.write("text.o", "not an object\n");
    scratch.write("header.o", &good[..40]);
    scratch.write("cut.o", &good[..good.len() - 1]);
    scratch.write("folder/host.c", "int x;");
    scratch.command(llvm(22, "clang")).words("-target x86_64-linux-gnu -c folder/host.c -o host.o").succeeds();
    for (name, cause) in [
        ("missing.o", "No such file or directory"),
        ("folder", "Is a directory"),
        ("empty.o", "the file is empty"),
        ("text.o", "not an ELF file"),
        ("header.o", "truncated"),
        ("cut.o", "truncated"),
        ("host.o", "not made for an AMD GPU"),
    ] {
        fails(&scratch, &format!("good.o {name}"), &format!("'{name}': {cause}"));
    }
    for name in ["missing.o", "empty.o", "text.o", "header.o", "cut.o"] {
        fails(&scratch, &format!("{name} good.o"), &format!("'{name}': "));
    }
}

#[test]
fn the_first_of_many_bad_inputs_is_the_one_named() {
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..200);
    for input in &inputs[99..] {
        scratch.write(input, "");
    }
    native(&scratch, "-r").args(&inputs).fails_with(inputs[99].to_str().unwrap());
}

#[test]
fn an_output_that_cannot_be_written() {
    let scratch = Scratch::new();
    let inputs = kernels(&scratch, 0..100);
    native(&scratch, "-shared -o nowhere/out").args(&inputs).fails_with("'nowhere/out': No such file or directory");
    native(&scratch, "-shared -o /dev/full").args(&inputs).fails_with("'/dev/full': No space left on device");
}
