"""Real device code, from the libraries that scripts/install-references installs."""

import mmap
import struct
from pathlib import Path

from benchmarks.harness import REFERENCES

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
HOST = "host-x86_64-unknown-linux-gnu"
ROCSPARSE = Path("/usr/lib/x86_64-linux-gnu/librocsparse.so.0")

# A bundle's code objects, by entry ID.
Bundle = dict[str, memoryview]


def cupy_module(name: str) -> Path:
    return next((REFERENCES / "cupy/cupy/cuda").glob(f"{name}.*.so"))


def thrust_module() -> Path:
    return cupy_module("thrust")


def bundles_in(library: Path) -> list[Bundle]:
    with library.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    bundles = []
    end = 0
    while (start := data.find(MAGIC, end)) >= 0:
        bundle, row = {}, start + 32
        for _ in range(struct.unpack_from("<Q", data, start + 24)[0]):
            offset, size, id_size = struct.unpack_from("<QQQ", data, row)
            if size:
                bundle[data[row + 24 : row + 24 + id_size].decode()] = memoryview(data)[start + offset :][:size]
            row += 24 + id_size
            end = max(end, start + offset + size)
        bundles.append(bundle)
    return bundles
