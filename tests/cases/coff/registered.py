"""Maps a 64-bit PE image by the rules of Microsoft's specification, and follows its HIP wrappers."""

import re
import struct
import sys
from pathlib import Path

file = Path(sys.argv[1]).read_bytes()
(header,) = struct.unpack_from("<I", file, 0x3C)
section_count, optional_size = struct.unpack_from("<H12xH", file, header + 6)
optional = header + 24
base, page, file_alignment, image_size, headers_size, checksum = struct.unpack_from("<QII16xIII", file, optional + 24)

memory = bytearray(image_size)
next_address = -(-headers_size // page) * page
for index in range(section_count):
    size, address, stored, offset = struct.unpack_from("<8x4I", file, optional + optional_size + 40 * index)
    assert address == next_address, "the sections leave a gap in memory"
    assert stored % file_alignment == offset % file_alignment == 0 and offset + stored <= len(file)
    memory[address : address + min(size, stored)] = file[offset : offset + min(size, stored)]
    next_address = address + -(-size // page) * page
assert next_address == image_size

if checksum:
    summed = file[: optional + 64] + file[optional + 68 :] + bytes(len(file) % 2)
    total = sum(word for (word,) in struct.iter_unpack("<H", summed))
    while total >> 16:
        total = (total & 0xFFFF) + (total >> 16)
    assert checksum == total + len(file), "the checksum is wrong"

for number, wrapper in enumerate(re.finditer(b"FPIH\1\0\0\0", memory)):
    start = struct.unpack_from("<Q", memory, wrapper.end())[0] - base
    bundle = memory[start:]
    if bundle.startswith(b"CCOB"):
        bundle = bundle[: struct.unpack_from("<I" if bundle[4] == 2 else "<Q", bundle, 8)[0]]
    else:
        assert start % 4096 == 0, "a plain bundle does not start on a page"
    print(bundle[:4].decode(), end=" ")
    if len(sys.argv) > 2:
        Path(sys.argv[2]).mkdir(exist_ok=True)
        Path(sys.argv[2], str(number)).write_bytes(bundle)
