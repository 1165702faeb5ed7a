"""Writes small files that stand for 64 GiB, in each container and each way of stating the size or leaving it out."""

import struct
import zlib
from pathlib import Path

import msgpack

GIB = 1 << 30
BLOCK = 128 << 10
ID = b"hipv4-amdgcn-amd-amdhsa--gfx90a"


def table(size):
    """The first block of a plain bundle of this size."""
    entry = struct.pack("<4Q", 1, BLOCK, size - BLOCK, len(ID)) + ID
    return (b"__CLANG_OFFLOAD_BUNDLE__" + entry).ljust(1024, b"\0")


def block(kind, size, body, is_last=False):
    return (size << 3 | kind << 1 | is_last).to_bytes(3, "little") + body


def frame(size, start=b"", stated=None, rle=True):
    """`start` and then zeros. Only RLE blocks show their size in their headers; the others are RLE literals."""
    header = b"\x28\xb5\x2f\xfd" + (b"\0\x38" if stated is None else b"\xc0\x38" + struct.pack("<Q", stated))
    literals = (BLOCK << 4 | 0b1101).to_bytes(3, "little") + b"\0\0"
    zeros = block(1, BLOCK, b"\0") if rle else block(2, len(literals), literals)
    first = block(0, len(start), start) + block(1, BLOCK - len(start), b"\0")
    return header + first + zeros * (size // BLOCK - 1) + block(0, 0, b"", is_last=True)


def bundle(version, body, size, method=1):
    sizes = [struct.pack("<I", size)] if version == 1 else []
    if version > 1:
        sizes = [struct.pack("<II" if version == 2 else "<QQ", len(body) + 8 + 8 * version, size)]
    return b"CCOB" + struct.pack("<HH", version, method) + b"".join(sizes) + bytes(8) + body


def kpack(frames, size):
    data = struct.pack("<I", len(frames)) + b"".join(struct.pack("<I", len(item)) + item for item in frames)
    toc = {
        f"lib#{at}": {"gfx90a": {"type": "hsaco", "ordinal": at, "original_size": size}} for at in range(len(frames))
    }
    index = {"format_version": 1, "group_name": "g", "gfx_arch_family": "f", "gfx_arches": ["gfx90a"], "toc": toc}
    index |= {"compression_scheme": "zstd-per-kernel", "zstd_offset": 64, "zstd_size": len(data)}
    return struct.pack("<4sIQ48x", b"KPAK", 1, 64 + len(data)) + data + msgpack.packb(index)


def write(folder, **files):
    Path(folder).mkdir()
    for name, content in files.items():
        Path(folder, name).write_bytes(content)


huge, part, small = 64 * GIB, 2 * GIB, 1 << 20
part_frame = frame(part, table(part), part)
write(
    "too-large",
    one=bundle(3, frame(huge, table(huge), huge), huge),
    unstated=bundle(3, frame(huge, table(huge)), huge),
    **{f"many_{version}": bundle(version, part_frame, part) * 32 for version in (1, 2, 3)},
    kpack=kpack([frame(huge, stated=huge)], huge),
    kpack_many=kpack([frame(part, stated=part)] * 32, part),
    zstd=frame(huge, table(huge), huge),
    zstd_unstated=frame(huge, table(huge)),
    zstd_hidden=frame(huge, table(huge), rle=False),
    zstd_many=part_frame * 32,
)
write(
    "understated",
    **{f"format_{version}": bundle(version, frame(huge, table(small)), small) for version in (1, 2, 3)},
    zlib=bundle(1, zlib.compress(table(small) + bytes(64 * small)), small, method=0),
)
write("images", one=frame(huge, stated=huge), part=frame(part, stated=part))
