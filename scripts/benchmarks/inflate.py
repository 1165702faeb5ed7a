"""Self-inflating SYCL libraries, beside plain ones and ones whose images are compressed one by one."""

import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.harness import PROJECT, REFERENCES, Bench, size_of

# The folder of each variant, its heading, and the options of `compress` that make it.
VARIANTS = {
    "plain": ("Plain", []),
    "each": ("`--oneapi 2025.3`", ["--oneapi", "2025.3", "--allow-larger-download"]),
    "stream": ("`--self-inflating`", ["--self-inflating"]),
}
PRIVATE_KIB = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('RssAnon')))"


def run(bench: Bench) -> None:
    bench.run([PROJECT / "scripts/install-references", "dpnp"])
    dpctl(bench)
    dpnp(bench)


def dpctl(bench: Bench) -> None:
    package = next(REFERENCES.glob("dpctl/lib/python3*/site-packages/dpctl"))
    for folder in VARIANTS:
        shutil.copytree(package, bench.scratch / folder / "dpctl")

    def libraries(folder: str) -> list[Path]:
        return sorted((bench.scratch / folder).glob("dpctl/tensor/_tensor_*impl.*.so"))

    def archived(compressor: str) -> list[int]:
        command = "tar -c {}/dpctl/tensor/_tensor_*impl.*.so | " + compressor + " | wc -c"
        with ThreadPoolExecutor() as pool:
            return list(map(int, pool.map(bench.run, map(command.format, VARIANTS))))

    times = compress(bench, libraries("plain"), "dpctl/tensor")
    rows = [
        megabytes("Installed", (sum(map(size_of, libraries(folder))) for folder in VARIANTS)),
        megabytes("`gzip -6`, as in a wheel", archived("gzip -6")),
        megabytes("`xz -9`", archived("xz -9 -T1")),
    ]
    add_table(bench, "dpctl 0.20.2's six tensor libraries", [*rows, times, *use(bench, "dpctl", "dpctl.tensor")])


def dpnp(bench: Bench) -> None:
    wheel = next(REFERENCES.glob("dpnp-wheel/dpnp-*.whl"))
    (bench.scratch / "plain/wheel").mkdir(parents=True)
    times = compress(bench, [Path(shutil.copy(wheel, bench.scratch / "plain/wheel"))], "wheel/")
    for folder in VARIANTS:
        bench.run(["unzip", "-q", f"{folder}/wheel/{wheel.name}", "-d", folder])
    rows = [
        megabytes("Installed", (size_of(bench.scratch / folder / "dpnp") for folder in VARIANTS)),
        megabytes("The wheel", (size_of(bench.scratch / folder / "wheel") for folder in VARIANTS)),
    ]
    add_table(bench, "dpnp 0.20.0's wheel", [*rows, times, *use(bench, "dpnp", "dpnp")])


def compress(bench: Bench, inputs: list[Path], output: str) -> list[str]:
    """Makes the variants that are not plain."""
    row = ["Time to compress", ""]
    for folder, (_, options) in list(VARIANTS.items())[1:]:
        (bench.scratch / folder).mkdir(exist_ok=True)
        command: list[str | Path] = [bench.fatlink, "compress", *options, *inputs, "-o", f"{folder}/{output}"]
        row.append(f"{bench.measure(command, None, None, runs=3).seconds:.1f} s")
    return row


def use(bench: Bench, package: str, module: str) -> list[list[str]]:
    """Checks that every variant computes the same on the CPU, and measures what importing it costs."""
    prefix = REFERENCES / package

    def python(folder: str, *arguments: str | Path) -> list[str | Path]:
        variables = [f"PYTHONPATH={bench.scratch / folder}", f"LD_LIBRARY_PATH={prefix}/lib"]
        variables.append(f"OCL_ICD_FILENAMES={prefix}/lib/libintelocl.so")
        return ["env", *variables, prefix / "bin/python", "-X", f"pycache_prefix={bench.scratch}/cache", *arguments]

    script = PROJECT / "tests/suite/shrink/dpctl_results.py"
    if len({bench.run(python(folder, script, bench.scratch / folder / package)) for folder in VARIANTS}) != 1:
        raise SystemExit(f"{package} computes other results once it is compressed")
    imports = bench.measure_in_turns(
        [(python(folder, "-c", f"import {module}"), None) for folder in VARIANTS], prepare=None, runs=30
    )
    private = (int(bench.run(python(folder, "-c", f"import {module}; {PRIVATE_KIB}"))) * 1024 for folder in VARIANTS)
    times = [f"Python with `import {module}`", *(f"{result.seconds * 1000:.0f} ms" for result in imports)]
    return [times, megabytes("Its private memory", private)]


def megabytes(name: str, sizes: Iterable[int]) -> list[str]:
    return [name, *(f"{size / 1e6:.1f} MB" for size in sizes)]


def add_table(bench: Bench, title: str, rows: list[list[str]]) -> None:
    heading = [title, *(heading for heading, _ in VARIANTS.values())]
    lines = [f"| {' | '.join(cells)} |" for cells in [heading, *rows]]
    bench.tables.append("\n".join([lines[0], "|---|--:|--:|--:|", *lines[1:]]))
    bench.run(["rm", "-r", *VARIANTS])
