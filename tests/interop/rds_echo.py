"""Runs in the guest: `rds_echo.py LOCAL REMOTE` returns each datagram that reaches its AF_RDS socket."""

import ctypes
import socket
import struct
import sys

PORT = 4000
LARGEST = 1 << 17

libc = ctypes.CDLL(None, use_errno=True)


def socket_address(text):
    """Python's own RDS addresses are IPv4 only."""
    if ":" in text:
        family, rest = socket.AF_INET6, bytes(4) + socket.inet_pton(socket.AF_INET6, text) + bytes(4)
    else:
        family, rest = socket.AF_INET, socket.inet_aton(text) + bytes(8)
    return struct.pack("=H", family) + struct.pack("!H", PORT) + rest


def call(function, rds, text):
    address = socket_address(text)
    if function(rds.fileno(), address, len(address)) != 0:
        raise OSError(ctypes.get_errno(), function.__name__)


def main(local, remote):
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as rds:
        call(libc.bind, rds, local)
        call(libc.connect, rds, remote)
        print("bound", flush=True)
        while True:
            rds.send(rds.recv(LARGEST))


if __name__ == "__main__":
    main(*sys.argv[1:])
