"""kpack archives of a real library's code, made as AMD's tool makes them: plain, or with a frame at level 3 for each."""

from pathlib import Path

from benchmarks.harness import PROJECT, Bench, Row
from benchmarks.real_code import bundles_in, thrust_module

MAKE: list[str | Path] = ["/usr/bin/python3", PROJECT / "tests/cases/kpack/make.py", "archive"]


def run(bench: Bench) -> None:
    library = thrust_module()
    records: dict[str, list[str]] = {}
    for number, bundle in enumerate(bundles_in(library)):
        for entry, code in bundle.items():
            target = entry.split("--")[1]
            (bench.scratch / f"{number}.{target}").write_bytes(code)
            records.setdefault(target, []).append(f"thrust#{number},{target},{number}.{target}")
    for target, words in records.items():
        for scheme in ["none", "zstd"]:
            bench.run([*MAKE, f"{scheme}/{target}.kpack", scheme, *words])

    smallest = [str(bench.fatlink), "compress", "--smallest", "zstd", "-o", "ours"]
    level_3 = [str(bench.fatlink), "compress", "none", "-o", "ours"]
    ours, peer = bench.measure_in_turns([(smallest, "ours"), (level_3, "zstd")], "rm -rf ours", 1)
    bench.rows.append(Row("Compress rocThrust's kpack archives, `--smallest`", "level 3, as AMD's tool", ours, peer))

    bench.run([bench.fatlink, "compress", "--rocm", "7", library, "-o", "compressed.so"])
    for kind, archives, twin in [("plain", "none", library), ("compressed", "zstd", Path("compressed.so"))]:
        bench.compare(
            f"Extract from those archives, {kind}",
            [bench.fatlink, "extract", archives, "-o", "code"],
            [bench.fatlink, "extract", twin, "-o", "code"],
            peer_name=f"fatlink, from the {kind} library",
            outputs=("code", "code"),
            prepare="rm -rf code",
            runs=10,
        )
