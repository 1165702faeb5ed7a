"""Makes kpack archives and split libraries, from the format's description and with nothing of fatlink's.

make.py archive OUT SCHEME KEY,TARGET,FILE... [PYTHON]   PYTHON may change `index` before it is written
make.py marker OUT NAME SEARCH_PATH...
make.py payload ARCHIVE KEY TARGET                       prints the code, reading as strictly as AMD's reader
make.py labels ARCHIVE                                   prints the index without what says where the data is
"""

import struct
import subprocess
import sys
from pathlib import Path

import msgpack


def zstd(flag, data):
    command = ["zstd", "-q", "--no-check", flag, f"--stream-size={len(data)}"]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout


def archive(out, scheme, *words):
    change = words[-1] if "index" in words[-1] else ""
    records = [word.split(",") for word in words if word != change]
    codes = [Path(path).read_bytes() for _, _, path in records]
    index = {"format_version": 1, "group_name": "group", "gfx_arch_family": "family", "toc": {}}
    index["gfx_arches"] = sorted({target for _, target, _ in records})
    for ordinal, ((key, target, _), code) in enumerate(zip(records, codes)):
        record = {"type": "hsaco", "ordinal": ordinal, "original_size": len(code), "metadata": {"note": [1.5, None]}}
        index["toc"].setdefault(key, {})[target] = record
    if scheme == "none":
        data = b"".join(codes)
        blobs = [{"offset": 64 + sum(map(len, codes[:at])), "size": len(code)} for at, code in enumerate(codes)]
        index |= {"compression_scheme": "none", "blobs": blobs}
    else:
        frames = [zstd(scheme.removeprefix("zstd") or "-3", code) for code in codes]
        data = struct.pack("<I", len(frames)) + b"".join(struct.pack("<I", len(frame)) + frame for frame in frames)
        index |= {"compression_scheme": "zstd-per-kernel", "zstd_offset": 64, "zstd_size": len(data)}
    exec(change, {"index": index})  # noqa: S102
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    Path(out).write_bytes(struct.pack("<4sIQ48x", b"KPAK", 1, 64 + len(data)) + data + msgpack.packb(index))


def marker(out, name, *paths):
    Path(out).write_bytes(msgpack.packb({"kpack_search_paths": paths, "kernel_name": name}))


def read(path):
    file = Path(path).read_bytes()
    magic, version, offset = struct.unpack_from("<4sIQ", file)
    assert (magic, version) == (b"KPAK", 1)
    return file, msgpack.unpackb(file[offset:])


def payload(path, key, target):
    file, index = read(path)
    record = index["toc"][key][target]
    if index["compression_scheme"] == "none":
        blob = index["blobs"][record["ordinal"]]
        code = file[blob["offset"] :][: blob["size"]]
    else:
        data, frames = file[index["zstd_offset"] :][: index["zstd_size"]], []
        count, at = struct.unpack_from("<I", data)[0], 4
        for _ in range(count):
            size = struct.unpack_from("<I", data, at)[0]
            frames.append(data[at + 4 :][:size])
            at += 4 + size
        assert at == index["zstd_size"]
        code = zstd("-d", frames[record["ordinal"]])
    assert len(code) == record["original_size"]
    sys.stdout.buffer.write(code)


def labels(path):
    storage = {"compression_scheme", "zstd_offset", "zstd_size", "blobs"}
    print({key: value for key, value in read(path)[1].items() if key not in storage})


globals()[sys.argv[1]](*sys.argv[2:])
