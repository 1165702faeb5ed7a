//! What the native linker leaves to lld. The result is then lld's, byte for byte.

use super::{assemble, kernel_source, lld, native};
use crate::support::{Run, Scratch, hip_flags, llvm};

#[track_caller]
fn is_forwarded(scratch: &Scratch, args: &str, reason: &str) {
    native(scratch, args).words("-o ours").fails_with(reason);
    let theirs = lld(scratch, args).words("-o theirs").outcome();
    let ours = scratch.fatlink("ld").env("FATLINK_LD", llvm(22, "ld.lld")).words(args).words("-o ours").outcome();
    assert_eq!(ours, theirs, "{args}");
    if theirs.code == Some(0) {
        assert!(scratch.read("ours") == scratch.read("theirs"), "{args}");
    }
}

#[test]
fn other_flags() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "", &kernel_source("a"));
    for flag in ["--gc-sections", "-s", "--hash-style=gnu", "--build-id=0x1", "--build-id=sha3", "-plugin-opt=-bogus"] {
        is_forwarded(&scratch, &format!("-shared a.o {flag}"), flag);
    }
    is_forwarded(&scratch, "a.o", "neither -shared nor -r");
    is_forwarded(&scratch, "-r -shared a.o", "both -r and -shared");
}

#[test]
fn other_sections_symbols_and_relocations() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "", &kernel_source("a"));
    for (source, reason) in [
        (".data\n.long 1", "section .data"),
        (".section .text.hot,\"ax\"\ns_nop 0", "section .text.hot"),
        (".ident \"by hand\"", "section .comment"),
        (".p2align 13", "section .text"),
        (".section .note,\"a\",@note\n.p2align 3", "section .note"),
        ("s_add_u32 s0, s0, a@rel32@lo", "a relocation of type 10"),
        (".section .rodata,\"a\"\n.quad a", "a relocation of type 3"),
        (".globl b\nb:\n.section .rodata,\"a\"\n.quad b@rel64", "b, which can be preempted"),
        (".globl b\n.protected b", "a protected symbol that nothing defines"),
        (".weak b\nb:", "symbol b"),
        (".hidden b\n.globl b\nb:", "symbol b"),
        (".globl b\n.set b, 1", "symbol b"),
        (".comm b, 4", "symbol b"),
        (".globl _start\n_start:", "symbol _start"),
        (".globl _end", "symbol _end"),
        (".globl __ehdr_start", "symbol __ehdr_start"),
        (".globl b\nb:\n.symver b, b@@V1", "symbol b@@V1"),
    ] {
        assemble(&scratch, "b.o", "", source);
        is_forwarded(&scratch, "-shared a.o b.o", reason);
    }
    assemble(&scratch, "debug.o", "-g", &kernel_source("b"));
    is_forwarded(&scratch, "-shared a.o debug.o", "section .debug_");
}

#[test]
fn other_kinds_of_input() {
    let scratch = Scratch::new();
    assemble(&scratch, "a.o", "", &kernel_source("a"));
    assemble(&scratch, "b.o", "", &kernel_source("b"));
    scratch.command(llvm(22, "llvm-ar")).words("rc b.a b.o").succeeds();
    scratch.write("script", "INPUT(b.o)");
    lld(&scratch, "-shared b.o -o b.so").succeeds();
    is_forwarded(&scratch, "-shared a.o b.a", "'b.a': an archive");
    is_forwarded(&scratch, "-shared a.o script", "'script': a linker script");
    is_forwarded(&scratch, "-shared a.o b.so", "'b.so': not a relocatable object");
    is_forwarded(&scratch, "-shared a.o /dev/null", "'/dev/null': not a regular file");
}

#[test]
fn compiled_kernels() {
    let scratch = Scratch::new();
    scratch.write("k.cl", "kernel void twice(global float *x) { x[0] *= 2; }");
    scratch.write("k.hip", "#include <hip/hip_runtime.h>\n__global__ void twice(float *x) { x[threadIdx.x] *= 2; }");
    let clang = |args: &str| {
        let mut clang = scratch.command(llvm(22, "clang"));
        clang.words("-O2 -c").words(args);
        clang
    };
    clang("-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib k.cl -o cl.o").succeeds();
    clang("-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib k.cl -emit-llvm -o cl.bc").succeeds();
    clang("--offload-arch=gfx90a --cuda-device-only -S k.hip -o hip.s").args(hip_flags(22)).succeeds();
    clang("-target amdgcn-amd-amdhsa -mcpu=gfx90a hip.s -o hip.o").succeeds();
    is_forwarded(&scratch, "-shared cl.o", "'cl.o': section ");
    is_forwarded(&scratch, "-shared hip.o", "'hip.o': section ");
    is_forwarded(&scratch, "-shared -plugin-opt=mcpu=gfx90a cl.bc", "'cl.bc': bitcode");
}
