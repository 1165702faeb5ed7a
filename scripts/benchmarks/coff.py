"""Extracting from a DLL, beside a shared library that holds the same bundles."""

from pathlib import Path

from benchmarks.harness import LLVM, Bench
from benchmarks.real_code import thrust_module

WRAPPER = "0x148495046"


def run(bench: Bench) -> None:
    dll, library = link_both(bench)
    bench.compare(
        "Extract CuPy's thrust bundles from a DLL",
        [bench.fatlink, "extract", dll, "-o", "code"],
        [bench.fatlink, "extract", library, "-o", "code"],
        peer_name="fatlink, from a shared library",
        outputs=("code", "code"),
        prepare="rm -rf code",
        runs=30,
    )


def link_both(bench: Bench) -> tuple[Path, Path]:
    """Each gets the section of CuPy's thrust module, and a wrapper for each of its bundles."""
    bench.run(["objcopy", "--output-target=binary", "--only-section=.hip_fatbin", thrust_module(), "bundles"])
    starts = bench.run(["grep", "--text", "--byte-offset", "--only-matching", "__CLANG_OFFLOAD_BUNDLE__", "bundles"])
    wrappers = "".join(f".quad {WRAPPER}, bundles + {line.split(':')[0]}, 0\n" for line in starts.splitlines())
    for triple, flags in [("x86_64-pc-windows-msvc", ("dr", "dr")), ("x86_64-linux-gnu", ("a", "aw"))]:
        (bench.scratch / "bundles.s").write_text(
            f'.section .hip_fatbin,"{flags[0]}"\n.p2align 12\nbundles: .incbin "bundles"\n'
            f'.section .hipFatBinSegment,"{flags[1]}"\n.p2align 3\n{wrappers}'
        )
        bench.run([LLVM / "clang", f"--target={triple}", "-c", "bundles.s", "-o", f"{triple}.o"])
    bench.run([LLVM / "lld-link", "/dll", "/noentry", "x86_64-pc-windows-msvc.o", "/out:library.dll"])
    bench.run([LLVM / "ld.lld", "-shared", "x86_64-linux-gnu.o", "-o", "library.so"])
    bench.run("rm bundles *.o")
    return Path("library.dll"), Path("library.so")
