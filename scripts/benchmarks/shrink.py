"""Looking inside and rewriting libraries as Debian and PyPI ship them."""

import json
import shlex
import shutil
from collections import defaultdict
from pathlib import Path

from benchmarks.harness import LLVM, REFERENCES, Bench, Measurement, Row, size_of
from benchmarks.real_code import ROCSPARSE, thrust_module


def run(bench: Bench) -> None:
    thrust = thrust_module()
    rocsparse = for_rocm_7(ROCSPARSE, bench.scratch / "rocsparse.so")
    extract(bench, "librocsparse", rocsparse)
    extract(bench, "CuPy's thrust module", thrust)
    compress(bench, "librocsparse", rocsparse, runs=3)
    compress(bench, "CuPy's thrust module", thrust, runs=7)
    rocsparse.unlink()
    large_tree(bench)
    for_download(bench)
    if bench.tensile_library:
        tensile(bench, bench.tensile_library)


def for_rocm_7(library: Path, copy: Path) -> Path:
    """Debian's build needs ROCm 5, for which `compress` rightly declines."""
    shutil.copyfile(library, copy)
    with copy.open("r+b") as file:
        file.seek(file.read(1 << 20).index(b"libamdhip64.so.5"))
        file.write(b"libamdhip64.so.7")
    return copy


def extract(bench: Bench, name: str, library: Path) -> None:
    # llvm-objdump writes beside its input.
    prepare = f"rm -rf code && mkdir code && ln -s {shlex.quote(str(library))} code/library"
    ours: list[str | Path] = [bench.fatlink, "extract", "code/library", "-o", "code"]
    peer: list[str | Path] = [LLVM / "llvm-objdump", "--offloading", "code/library"]
    bench.compare(f"Extract {name}", ours, peer, prepare=prepare, runs=5)
    shutil.rmtree(bench.scratch / "code")


def bundler_script(bench: Bench, path: Path) -> str:
    """Writes a script in which LLVM compresses each bundle below `path`, from its code objects, into `theirs`."""
    bench.run([bench.fatlink, "extract", path, "-o", "code"])
    bundles: dict[str, list[str]] = defaultdict(list)
    for entry in json.loads(bench.run([bench.fatlink, "list", "--json", path])):
        if entry["size"]:
            name = f"{Path(entry['file']).name}.{entry['bundle']}"
            code = f"code/{name}.{entry['target'].replace(':', '_')}.co"
            bundles[name] += [f"--targets={entry['id']}", f"--input={code}"]
    start = [str(LLVM / "clang-offload-bundler"), "--compress", "--type=o", "--bundle-align=4096"]
    host = ["--targets=host-x86_64-unknown-linux-gnu", "--input=/dev/null"]
    lines = [shlex.join([*start, *host, *entries, f"--output=theirs/{name}"]) for name, entries in bundles.items()]
    (bench.scratch / "bundle.sh").write_text("\n".join(["set -e", "mkdir -p theirs", *lines, ""]))
    return "sh bundle.sh"


def compress(bench: Bench, name: str, library: Path, runs: int) -> None:
    """The sizes are those of the compressed bundles, since LLVM writes no library."""
    ours = bench.measure([bench.fatlink, "compress", library, "-o", "ours"], None, "rm -f ours", runs)
    entries = json.loads(bench.run([bench.fatlink, "list", "--json", "ours"]))
    ours.output_bytes = sum(entry["stored_size"] for entry in entries)
    peer = bench.measure(bundler_script(bench, library), "theirs", "rm -rf theirs", runs)
    bench.rows.append(Row(f"Compress {name}", "LLVM 22", ours, peer))
    bench.run("rm -rf code ours theirs")


def large_tree(bench: Bench) -> None:
    """LLVM's bundler is told which files are code objects, and does not wait for the disk."""
    bench.run([bench.generator, "kernels", "1000"])
    kernels = iter(sorted((bench.scratch / "kernels").iterdir()))
    for index in range(50_000):
        file = bench.scratch / f"tree/{index}"
        file.parent.mkdir(exist_ok=True)
        if index % 50:
            file.write_text(f"line {index}\n" * 200)
        else:
            bench.run([bench.fatlink, "ld", "-shared", next(kernels), "-o", file])
    peer = bench.measure(bundler_script(bench, Path("tree")), "theirs", "rm -rf theirs", 1)
    plain = shlex.join([str(bench.fatlink), "decompress", "tree"])
    ours = bench.measure([bench.fatlink, "compress", "--rocm", "6.2", "--wrap", "tree"], None, plain, 3)
    bench.rows.append(Row("Compress 1,000 code objects in place, in a tree of 50,000 files", "LLVM 22", ours, peer))
    bench.run("rm -rf code kernels theirs tree")


def for_download(bench: Bench) -> None:
    """The default stands for Intel's own compression: the same level of zstd, image by image."""
    tensor = next(REFERENCES.glob("dpctl/lib/python3*/site-packages/dpctl/tensor"))
    libraries = sorted(tensor.glob("_tensor_*impl.*.so"))

    def as_tarball(*flags: str) -> Measurement:
        command: list[str | Path] = [bench.fatlink, "compress", "--oneapi", "2025.3", *flags, *libraries, "-o", "ours"]
        result = bench.measure(command, None, "rm -rf ours", 1)
        bench.run("tar -c --sort=name ours | xz -9 -T1 >ours.tar.xz")
        result.output_bytes = size_of(bench.scratch / "ours.tar.xz")
        bench.run("rm -rf ours ours.tar.xz")
        return result

    work = "dpctl's tensor libraries with --for-download --smallest, as .tar.xz"
    bench.rows.append(Row(work, "Intel's settings", as_tarball("--for-download", "--smallest"), as_tarball()))


def tensile(bench: Bench, library: Path) -> None:
    kernels = bench.scratch / "kernels"
    kernels.mkdir()
    for code_object in library.glob("*.co"):
        shutil.copyfile(code_object, kernels / code_object.name)
    bench.compare(
        "Compress a Tensile library's code objects with --smallest",
        [bench.fatlink, "compress", "--smallest", "--rocm", "6.2", "--wrap", "kernels", "-o", "ours"],
        bundler_script(bench, kernels),
        outputs=("ours", "theirs"),
        runs=3,
    )
    bench.run("rm -rf code kernels ours theirs")
