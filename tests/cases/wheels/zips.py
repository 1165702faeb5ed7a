"""Writes wheels in the ways that other tools do, and checks what fatlink makes of them."""

import base64
import csv
import hashlib
import io
import struct
import sys
import warnings
import zipfile


def stored_data(path, info):
    with open(path, "rb") as file:
        file.seek(info.header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
        return file.read(info.compress_size)


def check(path):
    """RECORD has exactly one row for each file, with its hash and size."""
    with zipfile.ZipFile(path) as wheel:
        expected = []
        for name in (name for name in wheel.namelist() if not name.endswith("/")):
            content = wheel.read(name)
            if name.count("/") == 1 and name.endswith(".dist-info/RECORD"):
                rows = list(csv.reader(io.StringIO(content.decode(), newline="")))
                expected.append([name, "", ""])
            else:
                digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
                expected.append([name, f"sha256={digest}", str(len(content))])
    assert sorted(rows) == sorted(expected), set(map(tuple, rows)) ^ set(map(tuple, expected))


def alike(old_path, new_path, *changed):
    """Order, modes, times and comments are the same, and so is the stored data of all but RECORD and these members."""
    old, new = zipfile.ZipFile(old_path), zipfile.ZipFile(new_path)
    assert old.namelist() == new.namelist() and old.comment == new.comment
    for before, after in zip(old.infolist(), new.infolist()):
        for field in ("date_time", "external_attr", "create_system", "compress_type", "comment"):
            assert getattr(before, field) == getattr(after, field), (before.filename, field)
        if before.extra[:2] != b"\1\0":
            assert before.extra == after.extra, before.filename
        is_same = stored_data(old_path, before) == stored_data(new_path, after)
        assert is_same != before.filename.endswith((*changed, "/RECORD")), before.filename


class Pipe(io.RawIOBase):
    """A writer that cannot seek puts each member's sizes behind its data."""

    def __init__(self, file):
        self.write = file.write


def repack(source, target, manner):
    with zipfile.ZipFile(source) as old, open(target, "wb") as file:
        if "zip64" in manner:
            zipfile.ZIP64_LIMIT = -1
        with zipfile.ZipFile(Pipe(file) if "piped" in manner else file, "w") as new:
            new.comment = b"a comment"
            if "many" in manner:
                for index in range(66_000):
                    new.writestr(f"kernels/empty/{index}", "")
            for index, info in enumerate(reversed(old.infolist())):
                content = old.read(info.filename)
                copy = zipfile.ZipInfo(info.filename, (1999, 1 + index % 12, 2, 3, 4, 6))
                copy.external_attr, copy.comment = (0o100750 - index % 2 * 0o110) << 16, b"remark"
                copy.extra = b"UT\5\0\1" + struct.pack("<I", 10**9 + index)
                copy.compress_type = zipfile.ZIP_STORED if "stored" in manner else zipfile.ZIP_DEFLATED
                new.writestr(copy, content, compresslevel=1)


def put(path, name, source=None):
    """Gives a member the content of a file, or removes it, and leaves RECORD alone."""
    with zipfile.ZipFile(path) as old:
        members = {info.filename: old.read(info) for info in old.infolist()}
    if source:
        with open(source, "rb") as file:
            members[name] = file.read()
    else:
        del members[name]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for member in members.items():
            new.writestr(*member)


def append(path, name):
    warnings.simplefilter("ignore")
    with zipfile.ZipFile(path, "a") as wheel:
        wheel.writestr(zipfile.ZipInfo(name), "text")


def damage(path, name, part):
    with zipfile.ZipFile(path) as wheel:
        info, directory = wheel.getinfo(name), wheel.start_dir
    with open(path, "r+b") as file:
        data = file.read()
        central = data.index(name.encode(), directory) - 46
        offset, new = {
            "data": (info.header_offset + 30 + len(name) + info.compress_size // 2, b"damage"),
            "local-name": (info.header_offset + 30, b"X"),
            "crc": (central + 16, struct.pack("<I", info.CRC ^ 1)),
            "encrypted": (central + 8, b"\1"),
            "method": (central + 10, b"\14"),
            "overlap": (central + 20, struct.pack("<I", info.compress_size + 40)),
            "huge": (central + 24, struct.pack("<I", 4_000_000_000)),
            "smaller": (central + 24, struct.pack("<I", info.file_size - 1)),
            "larger": (central + 24, struct.pack("<I", info.file_size + 1)),
        }[part]
        file.seek(offset)
        file.write(new)


def claim(path, size):
    """Adds a member that claims to have this size."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr("kernels/claim", "text")
        wheel.getinfo("kernels/claim").file_size = int(size)


globals()[sys.argv[1]](*sys.argv[2:])
