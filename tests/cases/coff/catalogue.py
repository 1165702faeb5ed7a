"""catalogue.py ALGORITHM pe|flat HEX_DIGEST: prints an unsigned security catalogue with one member."""

import sys


def der(tag, *parts):
    body = b"".join(parts)
    size = bytes([len(body)]) if len(body) < 128 else b"\x82" + len(body).to_bytes(2, "big")
    if 128 <= len(body) < 256:
        size = bytes([0x81, len(body)])
    return bytes([tag]) + size + body


def sequence(*parts):
    return der(0x30, *parts)


def oid(text):
    return der(6, bytes.fromhex(text))


def microsoft(text):
    return oid("2b060104018237" + text)


algorithm, kind, digest = sys.argv[1:]
null = der(5)
hashed_by = sequence(oid({"sha1": "2b0e03021a", "sha256": "608648016503040201"}[algorithm]), null)
link = der(0xA2, der(0x80))
subject = (
    sequence(microsoft("02010f"), sequence(der(3, b"\0"), der(0xA0, link)))
    if kind == "pe"
    else sequence(microsoft("020119"), link)
)
indirect_data = sequence(subject, sequence(hashed_by, der(4, bytes.fromhex(digest))))
tag = der(4, (digest.upper() + "\0").encode("utf-16-le"))
member = sequence(tag, der(0x31, sequence(microsoft("020104"), der(0x31, indirect_data))))
trust_list = sequence(
    sequence(microsoft("0c0101")),
    der(4, bytes(16)),
    der(0x17, b"250101000000Z"),
    sequence(microsoft("0c0102"), null),
    sequence(member),
)
signed_data = sequence(der(2, b"\1"), der(0x31), sequence(microsoft("0a01"), der(0xA0, trust_list)), der(0x31))
sys.stdout.buffer.write(sequence(oid("2a864886f70d010702"), der(0xA0, signed_data)))
