"""As much of DNS as the tests need: messages, and a name server that notes each question."""

import enum
import socket
import struct
from dataclasses import dataclass

RESPONSE, TRUNCATED, RECURSION_DESIRED, RECURSION_AVAILABLE = 0x8000, 0x200, 0x100, 0x80
CODES = ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"]
INTERNET_CLASS, PLAIN_UDP_SIZE = 1, 512


class Type(enum.IntEnum):
    A = 1
    CNAME = 5
    MX = 15
    TXT = 16
    AAAA = 28
    SRV = 33
    OPT = 41


# How many 16-bit numbers come before the name, in the records that end in one.
NUMBERS = {Type.CNAME: 0, Type.MX: 1, Type.SRV: 3}
FAMILIES = {Type.A: socket.AF_INET, Type.AAAA: socket.AF_INET6}

# The value is written as in a zone file.
Record = tuple[Type, str]


def _pack_name(name: str) -> bytes:
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".") if label) + b"\0"


def _read_name(message: bytes, at: int) -> tuple[str, int]:
    length = message[at]
    if length == 0:
        return "", at + 1
    if length >= 0xC0:
        return _read_name(message, int.from_bytes(message[at : at + 2], "big") & 0x3FFF)[0], at + 2
    rest, end = _read_name(message, at + 1 + length)
    return f"{message[at + 1 : at + 1 + length].decode()}.{rest}".rstrip("."), end


def _pack_value(kind: Type, value: str) -> bytes:
    if kind in FAMILIES:
        return socket.inet_pton(FAMILIES[kind], value)
    if kind == Type.TXT:
        return bytes([len(value)]) + value.encode()
    *numbers, name = value.split()
    return struct.pack(f"!{len(numbers)}H", *map(int, numbers)) + _pack_name(name)


def _read_value(message: bytes, at: int, size: int, kind: Type) -> str:
    if kind in FAMILIES:
        return socket.inet_ntop(FAMILIES[kind], message[at : at + size])
    if kind == Type.TXT:
        return message[at + 1 : at + size].decode()
    numbers = struct.unpack_from(f"!{NUMBERS[kind]}H", message, at)
    return " ".join([*map(str, numbers), _read_name(message, at + 2 * len(numbers))[0]])


def query(name: str, kind: Type, udp_size: int | None = None) -> bytes:
    extension = b"\0" + struct.pack("!HHIH", Type.OPT, udp_size, 0, 0) if udp_size else b""
    header = struct.pack("!6H", 0x1234, RECURSION_DESIRED, 1, 0, 0, bool(extension))
    return header + _pack_name(name) + struct.pack("!2H", kind, INTERNET_CLASS) + extension


@dataclass
class Reply:
    code: str
    records: list[Record]
    truncated: bool = False

    @staticmethod
    def parse(message: bytes, asked: bytes) -> "Reply":
        _, flags, _, count = struct.unpack_from("!4H", message)
        at, records = _read_name(asked, 12)[1] + 4, []
        assert flags & RESPONSE and (message[:2], message[12:at]) == (asked[:2], asked[12:at]), message
        for _ in range(count):
            at = _read_name(message, at)[1]
            kind, _, _, size = struct.unpack_from("!HHIH", message, at)
            records.append((Type(kind), _read_value(message, at + 10, size, Type(kind))))
            at += 10 + size
        return Reply(CODES[flags & 15], records, bool(flags & TRUNCATED))


class NameServer:
    """Answers as a recursive resolver does, so it follows aliases itself."""

    def __init__(self) -> None:
        self.zone: dict[str, list[Record]] = {}
        self.asked: list[str] = []

    def _look_up(self, name: str, kind: int) -> list[tuple[str, Record]]:
        records = self.zone.get(name, [])
        if records and records[0][0] == Type.CNAME and kind != Type.CNAME:
            return [(name, records[0]), *self._look_up(records[0][1], kind)]
        return [(name, record) for record in records if record[0] == kind]

    def answer(self, asked: bytes, *, over_tcp: bool) -> bytes:
        name, at = _read_name(asked, 12)
        name, (kind,), extension = name.lower(), struct.unpack_from("!H", asked, at), asked[at + 4 :]
        self.asked.append(name)
        code = CODES.index("NOERROR" if name in self.zone else "NXDOMAIN")
        flags, records = RESPONSE | RECURSION_DESIRED | RECURSION_AVAILABLE | code, []
        for owner, (found, value) in self._look_up(name, kind):
            data = _pack_value(found, value)
            # Real servers point back at the question, which a proxy that drops records must survive.
            packed = b"\xc0\x0c" if owner == name else _pack_name(owner)
            records.append(packed + struct.pack("!HHIH", found, INTERNET_CLASS, 0, len(data)) + data)
        room = struct.unpack_from("!H", extension, 3)[0] if extension else PLAIN_UDP_SIZE
        if not over_tcp and at + 4 + sum(map(len, records)) > room:
            flags, records = flags | TRUNCATED, []
        header = asked[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        return header + asked[12 : at + 4] + b"".join(records)
