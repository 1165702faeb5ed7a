"""Real wheels from PyPI, beside unpacking and packing them."""

import json
import shlex
from pathlib import Path

from benchmarks.harness import REFERENCES, Bench, Command

WHEEL = REFERENCES / "packagers/bin/wheel"
CLEAR = "rm -rf ours theirs unpacked && mkdir theirs"


def run(bench: Bench) -> None:
    for name, folder in (("CuPy", "cupy-wheel"), ("ftllm", "ftllm-wheel")):
        wheel = next((REFERENCES / folder).glob("*.whl"))
        compress(bench, name, wheel)
        listing(bench, name, wheel)
        prune_each(bench, name, wheel)


def compress(bench: Bench, name: str, wheel: Path) -> None:
    command = [str(bench.fatlink), "compress", "--rocm", "6.2"]
    unpack = shlex.join([str(WHEEL), "unpack", str(wheel), "-d", "unpacked"])
    peer = f"{unpack} && {shlex.join(command)} unpacked && {shlex.quote(str(WHEEL))} pack unpacked/* -d theirs"
    bench.compare(
        f"Compress {name}'s wheel",
        [*command, wheel, "-o", "ours/"],
        peer,
        peer_name="`wheel unpack`, fatlink, `wheel pack`",
        outputs=("ours", "theirs"),
        prepare=CLEAR,
        runs=3,
    )


def listing(bench: Bench, name: str, wheel: Path) -> None:
    ours: Command = [bench.fatlink, "list", wheel]
    peer: Command = ["unzip", "-q", wheel, "-d", "theirs"]
    bench.compare(f"List {name}'s wheel", ours, peer, peer_name="`unzip`", prepare=CLEAR, runs=3)


def prune_each(bench: Bench, name: str, wheel: Path) -> None:
    totals = json.loads(bench.run([bench.fatlink, "list", "--json", "--totals", wheel]))
    gpus = [gpu for gpu in totals["gpus"] if gpu.startswith("gfx")][:8]
    prune = [str(bench.fatlink), "prune", str(wheel)]
    bench.compare(
        f"`prune --each` {name}'s wheel for {len(gpus)} GPUs",
        [*prune, "--each", "--keep", ",".join(gpus), "-o", "ours"],
        " && ".join(shlex.join([*prune, "--keep", gpu, "-o", f"theirs/{gpu}/"]) for gpu in gpus),
        peer_name=f"{len(gpus)} runs of `prune`",
        outputs=("ours", "theirs"),
        prepare=CLEAR,
        runs=3,
    )
