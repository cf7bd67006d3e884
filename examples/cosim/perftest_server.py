"""Stands in for the server of `ib_write_bw`, for a design that has no host to run it on.

The two sides of perftest tell each other the same things over TCP, one after the other. So this sends each message
back, and puts the design's numbers into those that describe a QP.
"""

import ipaddress
import os
import re
import socket
import threading
from typing import Optional

# The LID and the read depth, the QP number and the PSN, and then the key, the address and the GID.
QP_DESCRIPTION = re.compile(rb"(\w{4}:\w{4}):(\w{6}):(\w{6}):\w{8}:\w{16}:(?:\w\w:){16}")


class PerftestServer:
    def __init__(self, address: str, qpn: int, rkey: int, memory: int) -> None:
        # The client's QP number and first PSN, once it has told them.
        self.client: Optional[tuple[int, int]] = None
        gid = ipaddress.IPv6Address(f"::ffff:{address}").packed.hex(":")
        self._own = f":{qpn:06x}:000000:{rkey:08x}:{memory:016x}:{gid}:".encode()
        self._may_start = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", int(os.environ.get("PERFTEST_PORT", "18515"))))
        threading.Thread(target=self._serve, daemon=True).start()

    def let_client_start(self) -> None:
        self._may_start.set()

    def _serve(self) -> None:
        connection, _ = self._listener.accept()
        with connection:
            while message := connection.recv(4096):
                if described := QP_DESCRIPTION.match(message):
                    self.client = self.client or (int(described[2], 16), int(described[3], 16))
                    self._may_start.wait()
                    message = described[1] + self._own + message[described.end():]
                connection.sendall(message)
