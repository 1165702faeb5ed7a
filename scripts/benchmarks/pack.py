"""Archives beside 7-Zip's. Both use every core."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import PROJECT, REFERENCES, Bench, Command, Measurement, Row, argv, size_of

PEER = "7z -mx=9"
DPCTL = REFERENCES / "dpctl"
LONG_SECONDS = 2
KERNELS_PER_FILE = 400
# Generated code objects of that many kernels come to half a gigabyte.
FILES_PER_SIXTH = 52


def run(bench: Bench) -> None:
    if bench.tensile_library:
        compare(bench, "a Tensile library", bench.tensile_library, ["", "--smallest"])
    compare(bench, "CuPy", REFERENCES / "cupy", [""])
    dpctl(bench)
    growth(bench)


def measure(bench: Bench, command: Command, output: str) -> Measurement:
    """A run of many seconds is steady enough, and is not repeated."""
    prepare = f"rm -rf {output}"
    bench.run(prepare)
    bench.run(["/usr/bin/time", "--format=%e %M", "--output=once.txt", *argv(command)])
    seconds, peak_kib = (bench.scratch / "once.txt").read_text().split()
    if float(seconds) < LONG_SECONDS:
        return bench.measure(command, output, prepare, runs=5)
    return Measurement(float(seconds), int(peak_kib) * 1024, size_of(bench.scratch / output))


def pack(bench: Bench, tree: Path, flag: str) -> Measurement:
    return measure(bench, [bench.fatlink, "pack", *flag.split(), tree, "-o", "ours"], "ours")


def unpack(bench: Bench, tree: Path) -> Measurement:
    result = measure(bench, [bench.fatlink, "unpack", "ours", "-o", "copy"], "copy")
    bench.run(["diff", "--recursive", "--no-dereference", "--brief", tree, "copy"])
    return replace(result, output_bytes=None)


def compare(bench: Bench, name: str, tree: Path, flags: list[str]) -> Measurement:
    """Leaves the last archive as `ours`, and returns what the peer's unpacking took."""
    bench.run(f"tar cf - -C {shlex.quote(str(tree))} . | wc -c")  # Warms the cache.
    peer_pack = measure(bench, ["7zz", "a", "-mx=9", "peer.7z", tree], "peer.7z")
    peer_unpack = measure(bench, ["7zz", "x", "-ocopy", "peer.7z"], "copy")
    for flag in flags:
        work = f"{name}, `{flag}`" if flag else name
        bench.rows.append(Row(f"Pack {work}", PEER, pack(bench, tree, flag), peer_pack))
        # A model takes as long in both directions, so its peer is 7-Zip's slow one.
        peer_name, peer = (f"{PEER}, packing", peer_pack) if flag == "--smallest" else (PEER, peer_unpack)
        bench.rows.append(Row(f"Unpack {work}", peer_name, unpack(bench, tree), peer))
    return peer_unpack


def dpctl(bench: Bench) -> None:
    package = next(DPCTL.glob("lib/python3*/site-packages/dpctl"))
    libraries = bench.scratch / "libraries"
    libraries.mkdir()
    for library in package.glob("tensor/_tensor_*impl.*.so"):
        shutil.copy2(library, libraries)
    peer = compare(bench, "dpctl's six libraries", libraries, [""])

    ours = measure(bench, [bench.fatlink, "unpack", "ours", "-o", "copy", "--compress", "--oneapi", "2025.3"], "copy")
    bench.rows.append(Row("Install them, `--compress`", PEER, ours, peer))
    installed = shutil.copytree(package, bench.scratch / "site/dpctl")
    shutil.copytree(bench.scratch / "copy", installed / "tensor", dirs_exist_ok=True)
    if dpctl_results(bench, installed) != dpctl_results(bench, package):
        raise SystemExit("dpctl computes other results from the compressed install")


def dpctl_results(bench: Bench, package: Path) -> str:
    variables = [
        f"PYTHONPATH={package.parent}",
        f"LD_LIBRARY_PATH={DPCTL}/lib",
        f"OCL_ICD_FILENAMES={DPCTL}/lib/libintelocl.so",
    ]
    script = PROJECT / "tests/suite/shrink/dpctl_results.py"
    return bench.run(["env", *variables, DPCTL / "bin/python", "-B", script, package])


def growth(bench: Bench) -> None:
    """7-Zip would take very long here, so the peer is our own time on a sixth of the tree, times six."""
    tree = bench.scratch / "large"
    add_code_objects(bench, tree, range(FILES_PER_SIXTH))
    sixths = pack(bench, tree, ""), unpack(bench, tree)
    add_code_objects(bench, tree, range(FILES_PER_SIXTH, 6 * FILES_PER_SIXTH))
    wholes = pack(bench, tree, ""), unpack(bench, tree)
    for work, whole, sixth in zip(["Pack", "Unpack"], wholes, sixths, strict=True):
        linear = Measurement(6 * sixth.seconds, sixth.peak_bytes, None)
        name = f"{work} {size_of(tree) / 1e9:.1f} GB of generated kernels"
        bench.rows.append(Row(name, "6x a sixth of it", whole, linear))


def add_code_objects(bench: Bench, tree: Path, seeds: range) -> None:
    tree.mkdir(exist_ok=True)
    for seed in seeds:
        gpu = ["gfx90a", "gfx942", "gfx1030"][seed % 3]
        bench.run([bench.generator, "kernels", str(KERNELS_PER_FILE), "--gpu", gpu, "--seed", str(seed)])
        objects = sorted((bench.scratch / "kernels").iterdir())
        bench.run([bench.fatlink, "ld", "-shared", *objects, "-o", tree / f"{seed:03}.co"])
        shutil.rmtree(bench.scratch / "kernels")
