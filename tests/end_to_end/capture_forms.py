"""Writes the frames of a capture again, in the forms that other tools and links give them."""

import struct
import zlib
from collections import namedtuple
from pathlib import Path

CAPTURES = Path(__file__).resolve().parents[1] / "captures"
ETHERNET, RAW_IP, COOKED, ERF, COOKED2 = 1, 101, 113, 197, 276
IPV4, IPV6, ROCE_V1 = b"\x08\x00", b"\x86\xdd", b"\x89\x15"
OUTER_MACS = bytes.fromhex("0200000000aa0200000000bb")

Frame = namedtuple("Frame", "nanoseconds data")


def read_pcap(content):
    """Little-endian only."""
    unit = {0xA1B2C3D4: 1000, 0xA1B23C4D: 1}[struct.unpack_from("<I", content)[0]]
    frames, offset = [], 24
    while offset < len(content):
        seconds, fraction, size, _ = struct.unpack_from("<4I", content, offset)
        frames.append(Frame(seconds * 10**9 + fraction * unit, content[offset + 16:offset + 16 + size]))
        offset += 16 + size
    return frames


def soft_roce(name):
    return read_pcap((CAPTURES / f"{name}.pcap").read_bytes())


def pcap(frames, link=ETHERNET, order="<", unit=1000, snap=262144):
    parts = [struct.pack(f"{order}IHH4I", 0xA1B2C3D4 if unit == 1000 else 0xA1B23C4D, 2, 4, 0, 0, snap, link)]
    for time, data in frames:
        parts += [struct.pack(f"{order}4I", time // 10**9, time % 10**9 // unit, min(len(data), snap), len(data)),
                  data[:snap]]
    return b"".join(parts)


def pcapng(frames, order="<", links=(ETHERNET,), interface_of=lambda index: 0):
    """Even interfaces count nanoseconds, and odd ones the default of microseconds."""
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(f"{order}II", kind, len(body) + 12) + body + struct.pack(f"{order}I", len(body) + 12)

    parts = [block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1))]
    for number, link in enumerate(links):
        resolution = b"" if number % 2 else struct.pack(f"{order}HHB3xI", 9, 1, 9, 0)
        parts.append(block(1, struct.pack(f"{order}HHI", link, 0, 0) + resolution))
    parts.append(block(4, bytes(4)))  # Names, which have no frame number.
    for index, (time, data) in enumerate(frames):
        ticks = time // 1000 if interface_of(index) % 2 else time
        head = struct.pack(f"{order}5I", interface_of(index), ticks >> 32, ticks % 2**32, len(data), len(data))
        parts.append(block(6, head + data))
    return b"".join(parts)


def each(change, frames):
    return [Frame(time, change(data)) for time, data in frames]


def with_fcs(data):
    data = data.ljust(60, b"\0")
    return data + struct.pack("<I", zlib.crc32(data))


def tagged(tags):
    return lambda data: data[:12] + bytes.fromhex(tags) + data[12:]


def cooked(data):
    return struct.pack(">HHH8s", 0, 1, 6, data[6:12]) + data[12:]


def cooked2(data, interface=2):
    return data[12:14] + struct.pack(">HIHBB8s", 0, interface, 1, 0, 6, data[6:12]) + data[14:]


def over_ipv4(protocol, payload):
    header = struct.pack(">BBHHHBBH4B4B", 0x45, 0, 20 + len(payload), 0, 0, 64, protocol, 0, 10, 0, 0, 1, 10, 0, 0, 2)
    return OUTER_MACS + IPV4 + header + payload


def over_udp(port, payload):
    return over_ipv4(17, struct.pack(">4H", 50000, port, 8 + len(payload), 0) + payload)


def vxlan(data):
    return over_udp(4789, bytes.fromhex("0800000000002a00") + data)


def erspan(version):
    headers = {1: "000088be", 2: "100088be00000001" "1000000100000000",
               3: "100022eb00000001" "2000000100000000" "00000000"}
    return lambda data: over_ipv4(47, bytes.fromhex(headers[version]) + data)


def _transport_of(data):
    """Of an untagged RoCEv2 frame over IPv4: from the BTH up to the ICRC."""
    return data[42:-4]


def _sealed(masked_headers, transport):
    return transport + struct.pack("<I", zlib.crc32(masked_headers + transport[:4] + b"\xff" + transport[5:]))


def roce_v1(data):
    transport = _transport_of(data)
    gids = b"".join(bytes(10) + b"\xff\xff" + address for address in (data[26:30], data[30:34]))
    middle = struct.pack(">HB", len(transport) + 4, 0x1B)
    masked = b"\xff" * 8 + b"\x6f\xff\xff\xff" + middle + b"\xff" + gids
    return data[:12] + ROCE_V1 + b"\x60\0\0\0" + middle + b"\x40" + gids + _sealed(masked, transport)


def infiniband(data):
    """The LIDs are the last bytes of the IP addresses. The VCRC is not computed."""
    transport = _transport_of(data)
    lrh = struct.pack(">BBHHH", 0, 2, data[33], (8 + len(transport) + 4) // 4, data[29])
    return lrh + _sealed(b"\xf0" + lrh[1:], transport) + bytes(2)


def erf_records(frames):
    """Of native InfiniBand."""
    def record(time, data):
        padded = data + bytes(-len(data) % 8)
        stamp = struct.pack("<II", round(time % 10**9 * 2**32 / 10**9), time // 10**9)
        return stamp + struct.pack(">BBHHH", 21, 4, 16 + len(padded), 0, len(data)) + padded
    return [Frame(time, record(time, infiniband(data))) for time, data in frames]
