"""Prunes random trees, and compares what each kept GPU can open before and after, by opening it."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

FATLINK, TREES = sys.argv[1], int(sys.argv[2])
# gfx1030's files are never linked to or copied, so they must all be deleted.
WITH_CODE, UNTOUCHED = ["gfx90a", "gfx942", "gfx1100"], "gfx1030"
WITHOUT_CODE = ["gfx940", "gfx941", "gfx1101"]
GPU = re.compile(r"gfx(?:1\d\d\d|9\d[\da])")


def add_gpu(root, gpu, layout):
    code = Path(f"{gpu}.co").read_bytes()
    catalogues = {
        f"TensileLibrary_lazy_{gpu}.dat": f"TensileLibrary_SS_{gpu}".encode(),
        f"TensileLibrary_SS_{gpu}.dat": f"solutions of {gpu}".encode(),
    }
    tensile = {f"TensileLibrary_SS_{gpu}.co": code, f"Kernels.so-000-{gpu}.hsaco": code, **catalogues}
    files = {
        "flat": tensile,
        "nested": {f"{gpu}/{name}": content for name, content in tensile.items()},
        "loose": {f"{gpu}/k.co": code, f"{gpu}/gemm/k.co": code, f"k_{gpu}.co": code},
        "data": {
            f"k_{gpu}.co": code,
            f"db/{gpu}_36.HIP.fdb.txt": gpu.encode(),
            f"aotriton.images/amd-{gpu}/flash/k.aks2": gpu.encode(),
        },
    }[layout]
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def walk(root, relative=Path(), depth=4):
    """Yields every path that can be opened, through links too."""
    for name in sorted(os.listdir(root / relative)):
        path = relative / name
        if (root / path).exists():
            yield path
        if (root / path).is_dir() and depth > 1:
            yield from walk(root, path, depth - 1)


def add_alias(root, rng):
    """Gives a file or directory another name, for another GPU or for none."""
    source = rng.choice([path for path in walk(root) if GPU.search(str(path)) and UNTOUCHED not in str(path)])
    gpu = rng.choice(WITHOUT_CODE + WITH_CODE[:1])
    alias = Path(GPU.sub(gpu, str(source)))
    if rng.random() < 0.2:
        alias = Path(rng.choice(["", gpu]), rng.choice(["default", ".hidden", "current"]) + source.suffix)
    source, alias = root / source, root / alias
    if os.path.lexists(alias) or alias.resolve().is_relative_to(source.resolve()):
        return
    alias.parent.mkdir(parents=True, exist_ok=True)
    how = rng.choice(["relative", "relative", "relative", "absolute", "copy", "hard"])
    if how == "absolute":
        alias.symlink_to(source.absolute())
    elif how == "relative" or not GPU.search(alias.name):
        # The link keeps every step of the source's path, so that it may pass through other links.
        alias.symlink_to(Path(os.path.relpath(root.resolve(), alias.parent.resolve()), source.relative_to(root)))
    elif source.is_dir():
        subprocess.run(["cp", "-a", f"{source}/.", alias], check=True)
    else:
        (shutil.copy if how == "copy" else os.link)(source.resolve(), alias)


def make_tree(root, seed):
    rng = random.Random(seed)
    shutil.rmtree(root, ignore_errors=True)
    layout = rng.choice(["flat", "nested", "loose", "data"])
    for gpu in WITH_CODE:
        add_gpu(root, gpu, layout)
    for _ in range(rng.randrange(1, 10)):
        add_alias(root, rng)
    add_gpu(root, UNTOUCHED, layout)
    keep = [rng.choice(WITH_CODE), *rng.sample(WITHOUT_CODE, rng.randrange(3))]
    return keep, layout in ("loose", "data") or rng.random() < 0.5


def openable(root, keep):
    """The files under a kept GPU's name or under no GPU's, and those that their catalogues name."""

    def is_for_kept_gpu(path):
        return all(gpu in keep for gpu in GPU.findall(str(path))) or (path.parts[0] in keep and len(path.parts) == 2)

    found, pending = {}, [path for path in walk(root) if is_for_kept_gpu(path)]
    while pending:
        path = pending.pop()
        if path not in found and (root / path).is_file():
            found[path] = (root / path).read_bytes()
            if path.name.startswith("TensileLibrary") and found[path].startswith(b"TensileLibrary"):
                pending += [path.with_name(found[path].decode() + ending) for ending in (".dat", ".co")]
    return found


def prune(paths, keep, delete_files):
    options = ["--keep", ",".join(keep), *["--delete-files"] * delete_files]
    result = subprocess.run([FATLINK, "prune", *paths, *options], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def listing(root):
    return sorted(Path(base, name) for base, directories, files in os.walk(root) for name in directories + files)


def check(root, seed):
    keep, delete_files = make_tree(root, seed)
    before = openable(root, keep)
    dangling = {path for path in listing(root) if not path.exists()}
    prune([root], keep, delete_files)
    after, remaining = openable(root, keep), listing(root)
    assert after == before, f"--keep {keep} lost {sorted(set(before) - set(after))}"
    assert {path for path in remaining if not path.exists()} <= dangling, "a link was left dangling"
    assert not any(UNTOUCHED in str(path) for path in remaining), remaining

    make_tree(root, seed)
    prune([path for path in sorted(root.iterdir()) if path.exists() and path.name[0] != "."], keep, delete_files)
    assert openable(root, keep) == before, f"DIR/* with --keep {keep} lost files"
    # The shell does not name hidden links, so those and their targets stay.
    is_all_named = not dangling and not any(path.name[0] == "." for path in root.iterdir())
    assert not is_all_named or listing(root) == remaining, f"DIR/* differs in {set(listing(root)) ^ set(remaining)}"
    return any(gpu not in keep for content in before.values() for gpu in GPU.findall(content.decode("latin-1")))


borrowing = 0
for seed in range(TREES):
    try:
        borrowing += check(Path("tree"), seed)
    except AssertionError as error:
        subprocess.run(["find", "tree", "-printf", "%p %l\n"], check=False)
        sys.exit(f"seed {seed}: {error}")
assert borrowing > TREES // 4, f"only {borrowing} trees serve a kept GPU with another's files"
