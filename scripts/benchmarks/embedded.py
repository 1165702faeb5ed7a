"""The search for embedded code, in a library that has none."""

from benchmarks.harness import LLVM, Bench

SIZE = 500_000_000


def run(bench: Bench) -> None:
    # Real host code and its data, since noise has fewer near misses. All of it goes where the search must look.
    host_code = (LLVM.parent / "lib/libclang-cpp.so.22.1").read_bytes()
    with (bench.scratch / "data").open("wb") as data:
        data.writelines(host_code[: SIZE - start] for start in range(0, SIZE, len(host_code)))
    (bench.scratch / "data.s").write_text('.section .rodata\n.incbin "data"\n')
    bench.run(["gcc", "-shared", "-Wl,-z,noexecstack", "data.s", "-o", "large.so"])
    if "no device code" not in bench.run([bench.fatlink, "list", "large.so"]):
        raise SystemExit("the library was meant to have no device code")
    bench.compare(
        "List a library of 500 MB with no device code",
        [bench.fatlink, "list", "large.so"],
        ["dd", "if=large.so", "of=/dev/null", "bs=128K"],
        peer_name="dd, reading it",
        runs=20,
    )
