"""`compress --smallest --data` on the real rocBLAS, hipBLASLt and MIOpen, which then run on the mock GPU."""

import shutil
from pathlib import Path
from statistics import median

from benchmarks.harness import PROJECT, Bench, size_of

LIBRARIES = "usr/lib/x86_64-linux-gnu"
# Each library, its data directory, and the GPUs on which it must do the same before and after.
INSTALLS = {
    "librocblas.so.5": (f"{LIBRARIES}/rocblas", ["gfx90a", "gfx942", "gfx1030"]),
    "libhipblaslt.so.1": (f"{LIBRARIES}/hipblaslt", ["gfx90a", "gfx1100", "gfx1200"]),
    "libMIOpen.so.1": ("usr/share/miopen", ["gfx90a", "gfx942"]),
}
# MIOpen names its databases by these, and the mock GPU has only eight.
COMPUTE_UNITS = {"gfx90a": 104, "gfx942": 304}
# Tensile leaves the padding between arguments uninitialised, so malloc must fill it with a constant.
SHOW_LAUNCHES = ["MOCKGPU_DISPATCHES=1", "GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.perturb=1"]
RUNS = 9


def run(bench: Bench) -> None:
    if not bench.rocm:
        return
    bench.run(["cc", "-O1", PROJECT / "tests/mock-gpu/libraries.c", "-o", "libraries"])
    small = bench.scratch / "small"
    (small / LIBRARIES).mkdir(parents=True)
    sizes = ["| Directory | As shipped | `--smallest --data` |", "|---|--:|--:|"]
    for library, (data, _) in INSTALLS.items():
        shutil.copy(bench.rocm / LIBRARIES / library, small / LIBRARIES)
        shutil.copytree(bench.rocm / data, small / data, symlinks=True)
    bench.run([bench.fatlink, "compress", "--smallest", "--data", "--rocm", "7.2", small])
    for data, _ in INSTALLS.values():
        before, after = (size_of(root / data) / 1e6 for root in (bench.rocm, small))
        sizes.append(f"| {Path(data).name} | {before:.0f} MB | {after:.0f} MB |")
    bench.tables += ["\n".join(sizes), compare(bench, bench.rocm, small)]


def compare(bench: Bench, stock: Path, small: Path) -> str:
    """Checks that both do the same work, and returns a table of what the first call costs."""
    table = [
        "| Library | GPU | Choosing a kernel: ms | First call: ms | First call: peak MiB |",
        "|---|---|--:|--:|--:|",
    ]

    def call(root: Path, library: str, gpu: str, mode: str) -> str:
        variables = [f"HOME={bench.scratch}", f"MIOPEN_SYSTEM_DB_PATH={root}/usr/share/miopen/db"]
        variables += [f"MIOPEN_DEVICE_CU={COMPUTE_UNITS.get(gpu, 0)}", *(SHOW_LAUNCHES if mode == "spread" else [])]
        mock: list[str | Path] = [PROJECT / "tests/mock-gpu/load", stock, gpu, "--"]
        return bench.run(["env", *variables, *mock, "./libraries", root / LIBRARIES / library, mode])

    def costs(library: str, gpu: str, mode: str) -> list[str]:
        """The median time and memory, each as stock -> small."""
        runs = [[call(root, library, gpu, mode).split() for root in (stock, small)] for _ in range(RUNS)]
        medians = [[median(float(run[side][field]) for run in runs) for side in (0, 1)] for field in (0, 1)]
        return [f"{before:.0f} -> {after:.0f}" for before, after in medians]

    for library, (_, gpus) in INSTALLS.items():
        for gpu in gpus:
            expected = call(stock, library, gpu, "spread")
            if "status 0" not in expected or call(small, library, gpu, "spread") != expected:
                raise SystemExit(f"{library} does other work on {gpu} once it is compressed")
            cells = [library, gpu, costs(library, gpu, "choose")[0], *costs(library, gpu, "first")]
            table.append(f"| {' | '.join(cells)} |")
    return "\n".join(table)
