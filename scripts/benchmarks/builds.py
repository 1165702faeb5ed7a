"""What fatlink costs a build and a link with no device code, and what compressing costs a HIP link."""

import shlex
from pathlib import Path

from benchmarks.harness import LLVM, PROJECT, Bench, Command, Measurement, Row, size_of
from benchmarks.real_code import HOST, ROCSPARSE, Bundle, bundles_in

LINKERS = {"ld.bfd": "GNU ld", "ld.gold": "gold", "ld.lld": "lld 22", "ld.mold": "mold"}

ROCPRIM_PROGRAM = """
#include <hip/hip_runtime.h>
#include <rocprim/device/device_radix_sort.hpp>
hipError_t sort(void *storage, size_t &bytes, int *in, int *out, size_t count) {
    return rocprim::radix_sort_keys(storage, bytes, in, out, count);
}
"""

# What clang wraps around a bundle.
HIP_OBJECT = """
.section .hip_fatbin,"a"
.p2align 12
bundle: .incbin "{bundle}"
.section .hipFatBinSegment,"aw"
.p2align 3
.long 0x48495046, 1
.quad bundle, 0
.section .note.GNU-stack,"",@progbits
"""


def link_line(bench: Bench, arguments: str) -> list[str]:
    """The arguments that clang gives the linker, so that the driver's own time is left out."""
    return shlex.split(bench.run(f"{LLVM}/clang -### {arguments} 2>&1").splitlines()[-1])[1:]


def real(linker: str) -> Path:
    return (LLVM if linker == "ld.lld" else Path("/usr/bin")) / linker


def ours(linker: str) -> Path:
    return Path("shim") / linker


def bundler_command(bench: Bench, name: str, entries: Bundle) -> str:
    """Writes the entries to files, and gives LLVM's command for bundling them, less its output."""
    for index, payload in enumerate(entries.values()):
        (bench.scratch / f"{name}.{index}").write_bytes(payload)
    inputs = " ".join(f"-input={name}.{index}" for index in range(len(entries)))
    targets = ",".join([HOST, *entries])
    return f"{LLVM}/clang-offload-bundler -type=o -bundle-align=4096 -targets={targets} -input=/dev/null {inputs}"


def compare_hip_link(bench: Bench, work: str, plain: str, compressed: str, bundler_commands: list[str]) -> None:
    """The peer's time is the stock link's plus half of LLVM's bundler's; its size is that of --offload-compress."""
    commands = " && ".join(f"{command} -compress -output=timed" for command in bundler_commands)
    bundler = bench.measure(commands, None, None, 5)
    for linker in ("ld.bfd", "ld.lld"):
        line = link_line(bench, f"-shared {plain} libamdhip64.so.7 -o out")
        links: list[tuple[Command, str | None]] = [([tool(linker), *line], "out") for tool in (real, ours)]
        stock, our_result = bench.measure_in_turns(links, "rm -f out", 9)
        bench.run([real(linker), *link_line(bench, f"-shared {compressed} libamdhip64.so.7 -o out")])
        seconds, peak_bytes = stock.seconds + bundler.seconds / 2, max(stock.peak_bytes, bundler.peak_bytes)
        peer = Measurement(seconds, peak_bytes, size_of(bench.scratch / "out"))
        bench.rows.append(Row(work, f"{LINKERS[linker]} + half the bundler", our_result, peer))


def rocprim(bench: Bench) -> None:
    (bench.scratch / "sort.hip").write_text(ROCPRIM_PROGRAM)
    compiler = (
        "/usr/lib/llvm-19/bin/clang++ --rocm-path=/usr --rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode"
        " --offload-arch=gfx906,gfx90a -O2 -fPIC -c sort.hip"
    )
    bench.run(f"{compiler} -o sort.o & {compiler} --offload-compress -o sort-compressed.o && wait $!")
    command = bundler_command(bench, "sort", bundles_in(bench.scratch / "sort.o")[0])
    compare_hip_link(bench, "Link and compress rocPRIM's sort for 2 GPUs", "sort.o", "sort-compressed.o", [command])


def rocsparse(bench: Bench, count: int) -> None:
    commands = []
    for index, entries in enumerate(bundles_in(ROCSPARSE)[:count]):
        commands.append(bundler_command(bench, f"entry{index}", entries))
        for name, flags in ((f"plain{index}", ""), (f"compressed{index}", "-compress")):
            (bench.scratch / "object.s").write_text(HIP_OBJECT.format(bundle="bundle"))
            bench.run(f"{commands[-1]} {flags} -output=bundle && as object.s -o {name}.o")
    megabytes = sum(size_of(path) for path in bench.scratch.glob("plain*.o")) / 1e6
    plain, compressed = (" ".join(f"{kind}{index}.o" for index in range(count)) for kind in ("plain", "compressed"))
    work = f"Link and compress {count} rocSPARSE bundles, {megabytes:.0f} MB"
    compare_hip_link(bench, work, plain, compressed, commands)


def under_run(bench: Bench) -> None:
    """What the preloaded library costs programs that are none of our tools, and a link that it sends to us."""
    (bench.scratch / "Makefile").write_text("all: $(shell seq 5000)\n%:: ; @cat /dev/null\nMakefile: ;\n")
    work = "make starts 5,000 short processes, under `run`"
    bench.compare(work, [bench.fatlink, "run", "--", "make"], ["make"], peer_name="make alone", runs=10)

    source = shlex.quote(str(PROJECT / "tests/suite/linker/kernel.s"))
    clang = f"{LLVM}/clang -target amdgcn-amd-amdhsa -mcpu=gfx90a -mcode-object-version=4"
    bench.run(f"{clang} -c {source} -o kernel.o")
    links = f"for _ in $(seq 100); do {clang} kernel.o -o kernel.co; done"
    preloaded: Command = [bench.fatlink, "run", "--", "sh", "-c", links]
    work = "100 links of one kernel through clang, under `run`"
    bench.compare(work, preloaded, links, runs=5)
    bench.compare(work, preloaded, f"export COMPILER_PATH=shim FATLINK_LOG=log; {links}", peer_name="The shim", runs=10)


def run(bench: Bench) -> None:
    bench.run([bench.fatlink, "shim", "shim"])
    under_run(bench)
    bench.run("echo 'int main(void) { return 0; }' | gcc -x c -c - -o main.o")
    line = link_line(bench, "main.o -o out")
    for linker, name in LINKERS.items():
        work = "Link one object with no device code"
        bench.compare(work, [ours(linker), *line], [real(linker), *line], peer_name=name, runs=300)

    bench.run("gcc -shared -x c /dev/null -Wl,-soname,libamdhip64.so.7 -o libamdhip64.so.7")
    rocprim(bench)
    rocsparse(bench, 20)
