"""Prints an offload binary of version 2, laid out as LLVM's OffloadBinary.h describes it.

Each argument is an entry: `GPU=FILE`, or `metadata` for one with no image and a value that holds a zero byte.
"""

import struct
import sys
from pathlib import Path

entries = []
for argument in sys.argv[1:]:
    gpu, _, path = argument.partition("=")
    if path:
        entries.append((0, {b"triple": b"amdgcn-amd-amdhsa", b"arch": gpu.encode()}, Path(path).read_bytes()))
    else:
        entries.append((1, {b"notes": b"before\0after"}, b""))

rows_start = 32 + 40 * len(entries)
texts_start = rows_start + 24 * sum(len(strings) for _, strings, _ in entries)
table = rows = data = b""
for _, strings, _ in entries:
    for key, value in strings.items():
        rows += struct.pack("<3Q", texts_start + len(data), texts_start + len(data) + len(key) + 1, len(value))
        data += key + b"\0" + value + b"\0"
for flags, strings, image in entries:
    data += bytes(-len(data) % 8)
    table += struct.pack("<HHI4Q", 1, 1, flags, rows_start, len(strings), texts_start + len(data), len(image))
    rows_start += 24 * len(strings)
    data += image
data += bytes(-len(data) % 8)
header = b"\x10\xff\x10\xad" + struct.pack("<I3Q", 2, texts_start + len(data), 32, len(entries))
sys.stdout.buffer.write(header + table + rows + data)
