"""Prints, for each kernel of a code object, its name and hashes of its descriptor and of the code that it leads to.

With --entries, prints the number of different entry points instead. Nothing here is fatlink's.
"""

import hashlib
import struct
import sys
from pathlib import Path

SHT_SYMTAB, SHT_DYNSYM, SHF_EXECINSTR, PT_LOAD = 2, 11, 4, 1


def kernels(file: bytes) -> dict[bytes, tuple[int, bytes, bytes]]:
    """Maps each name to the entry point, the rest of the descriptor, and the code, all as the segments load them."""
    segments_at, sections_at = struct.unpack_from("<2Q", file, 32)
    segment_count, _, section_count = struct.unpack_from("<3H", file, 56)
    segments = [struct.unpack_from("<2I6Q", file, segments_at + 56 * index) for index in range(segment_count)]
    sections = [struct.unpack_from("<2I4Q2I2Q", file, sections_at + 64 * index) for index in range(section_count)]

    def memory(start: int, end: int) -> bytes:
        for kind, _, offset, address, _, size, _, _ in segments:
            if kind == PT_LOAD and address <= start <= end <= address + size:
                return file[offset + start - address : offset + end - address]
        raise ValueError(f"no segment loads {start:#x} to {end:#x}")

    def exported(kind: int) -> dict[bytes, int]:
        _, _, _, _, offset, size, link, first_global, _, _ = next(section for section in sections if section[1] == kind)
        names = sections[link][4]
        symbols = struct.iter_unpack("<I2BH2Q", file[offset + 24 * first_global : offset + size])
        return {file[names + name : file.index(0, names + name)]: value for name, _, _, _, value, _ in symbols}

    symbols = exported(SHT_SYMTAB)
    assert symbols == exported(SHT_DYNSYM)
    descriptors = {name[:-3]: (at, memory(at, at + 64)) for name, at in symbols.items() if name.endswith(b".kd")}
    entries = {name: at + struct.unpack_from("<q", data, 16)[0] for name, (at, data) in descriptors.items()}
    assert all(symbols[name] == entry and entry % 256 == 0 for name, entry in entries.items())
    text_end = max(section[3] + section[5] for section in sections if section[2] & SHF_EXECINSTR)
    starts = sorted(set(entries.values()))
    ends = dict(zip(starts, [*starts[1:], text_end], strict=False))
    return {
        name: (entries[name], data[:16] + data[24:], memory(entries[name], ends[entries[name]]).rstrip(b"\0"))
        for name, (_, data) in descriptors.items()
    }


if __name__ == "__main__":
    found = kernels(Path(sys.argv[-1]).read_bytes())
    if "--entries" in sys.argv:
        print(len({entry for entry, _, _ in found.values()}))
    else:
        for name, (_, *parts) in sorted(found.items()):
            print(name.decode(), *(hashlib.md5(part).hexdigest() for part in parts))
