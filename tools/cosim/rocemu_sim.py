"""Joins a test bench to `rocemu --sim-port`.

`SimPort` speaks the framing, and needs nothing but Python. `Bridge` moves its frames through a pair of AXI-Stream
interfaces in a cocotb bench. A frame starts at its destination MAC address, and has no preamble and no FCS.
"""

import ipaddress
import socket
import struct
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Optional, Protocol

FRAME, STEP, WAKE, RESET = 1, 2, 3, 4
HEADER = struct.Struct("!HH")


@dataclass
class Answer:
    """What rocemu has to say at one moment of simulated time."""

    frames: list[bytes] = field(default_factory=list)
    # The design must be reset before it gets these frames, and before the next step.
    wants_reset: bool = False
    # Nothing will happen before this time, unless a frame arrives or a program posts work.
    wake_ns: int = 0


class SimPort:
    def __init__(self, path: str, timeout: float = 30) -> None:
        """Waits that many seconds for rocemu to listen at the path."""
        deadline = time.monotonic() + timeout
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        while self._socket.connect_ex("\0" + path[1:] if path.startswith("@") else path) != 0:
            if time.monotonic() > deadline:
                raise TimeoutError(f"nothing listens at {path}: start rocemu with --sim-port {path}")
            time.sleep(0.01)
        self._reader = self._socket.makefile("rb")

    def step(self, now_ns: int, frames: Iterable[bytes] = (), room: int = 64) -> Optional[Answer]:
        """Gives rocemu the time and the design's frames, and takes up to `room` frames. None once rocemu has ended."""
        messages = [(FRAME, frame) for frame in frames] + [(STEP, struct.pack("!QI", now_ns, room))]
        answer = Answer()
        try:
            self._socket.sendall(b"".join(HEADER.pack(kind, len(body)) + body for kind, body in messages))
            while True:
                kind, length = HEADER.unpack(self._read(HEADER.size))
                body = self._read(length)
                if kind == WAKE:
                    answer.wake_ns = int.from_bytes(body, "big")
                    return answer
                answer.wants_reset |= kind == RESET
                answer.frames += [body] if kind == FRAME else []
        except ConnectionError:
            return None

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def _read(self, length: int) -> bytes:
        data = self._reader.read(length)
        if len(data) < length:
            raise ConnectionResetError
        return data


@dataclass(frozen=True)
class ArpResponder:
    """Answers ARP in the place of a design that has none."""

    address: str
    mac: str

    def answer(self, frame: bytes) -> Optional[bytes]:
        address, mac = ipaddress.IPv4Address(self.address).packed, bytes.fromhex(self.mac.replace(":", ""))
        if frame[12:14] != b"\x08\x06" or frame[20:22] != b"\x00\x01" or frame[38:42] != address:
            return None
        return frame[6:12] + mac + frame[12:20] + b"\x00\x02" + mac + address + frame[22:32]


class Signal(Protocol):
    value: Any

    def __len__(self) -> int:
        """The width in bits."""


@dataclass
class AxiStream:
    """One frame is one packet. Its first byte is in the lowest bits of `tdata`."""

    tdata: Signal
    tvalid: Signal
    tready: Signal
    tlast: Signal
    # A bus of 8 bits needs none.
    tkeep: Optional[Signal] = None

    @classmethod
    def of(cls, dut: object, prefix: str) -> "AxiStream":
        """Finds the signals PREFIX_tdata, PREFIX_tvalid, and so on."""
        tdata, tvalid, tready, tlast = (getattr(dut, f"{prefix}_t{end}") for end in ("data", "valid", "ready", "last"))
        return cls(tdata, tvalid, tready, tlast, getattr(dut, f"{prefix}_tkeep", None))

    @property
    def lanes(self) -> int:
        return len(self.tdata) // 8


class StreamSource:
    """Feeds frames into a design. Call `clock` just after each rising edge."""

    def __init__(self, stream: AxiStream) -> None:
        self.frames: deque[bytes] = deque()
        self._stream = stream
        self._rest = b""
        self.clear()

    def clear(self) -> None:
        self.frames.clear()
        self._rest = b""
        self._is_valid = False
        self._stream.tvalid.value = 0

    def clock(self) -> None:
        stream = self._stream
        if self._is_valid and stream.tready.value != 1:
            return
        if not self._rest and self.frames:
            self._rest = self.frames.popleft()
        beat, self._rest = self._rest[:stream.lanes], self._rest[stream.lanes:]
        if self._is_valid != bool(beat):
            self._is_valid = bool(beat)
            stream.tvalid.value = int(self._is_valid)
        if beat:
            stream.tdata.value = int.from_bytes(beat, "little")
            stream.tlast.value = int(not self._rest)
            if stream.tkeep is not None:
                stream.tkeep.value = (1 << len(beat)) - 1


class StreamSink:
    """Takes frames from a design, and is always ready. Call `clock` just after each rising edge."""

    def __init__(self, stream: AxiStream) -> None:
        self.frames: list[bytes] = []
        self._stream = stream
        self._start = b""
        stream.tready.value = 1

    def clear(self) -> None:
        self.frames, self._start = [], b""

    def clock(self) -> None:
        stream = self._stream
        if stream.tvalid.value != 1:
            return
        # The lanes that are not kept may hold X, so the bus is read as text, whose first digit is the highest bit.
        digits = str(stream.tdata.value)
        keep = -1 if stream.tkeep is None else int(stream.tkeep.value)
        lanes = [digits[start:start + 8] for start in range(len(digits) - 8, -1, -8)]
        self._start += bytes(int(lane, 2) for index, lane in enumerate(lanes) if keep >> index & 1)
        if stream.tlast.value == 1:
            self.frames.append(self._start)
            self._start = b""


@dataclass
class Bridge:
    """Joins the port to a design's receiving and sending interfaces, which share one clock."""

    port: SimPort
    clock: Signal
    to_design: AxiStream
    from_design: AxiStream
    # Awaited when `rocemu conform` wants a design with no host reset.
    reset: Optional[Callable[[], Awaitable[None]]] = None
    arp: Optional[ArpResponder] = None
    # Programs post work in real time, so rocemu is asked this often even when it expects nothing.
    poll_ns: int = 1000
    # Sees each frame that goes to the design.
    on_frame: Callable[[bytes], None] = field(default=lambda frame: None)

    async def run(self) -> None:
        """Returns when rocemu has ended."""
        from cocotb.triggers import RisingEdge
        from cocotb.utils import get_sim_time

        source, sink, edge = StreamSource(self.to_design), StreamSink(self.from_design), RisingEdge(self.clock)
        due_ns = 0
        while True:
            await edge
            source.clock()
            sink.clock()
            now_ns = int(get_sim_time("ns"))
            if not sink.frames and (now_ns < due_ns or source.frames):
                continue
            frames, sink.frames = sink.frames, []
            answer = self.port.step(now_ns, frames, room=0 if source.frames else 2)
            if answer is None:
                return
            due_ns = min(answer.wake_ns, now_ns + self.poll_ns)
            if answer.wants_reset:
                if self.reset is None:
                    raise RuntimeError("rocemu asks for a reset: give the bridge `reset`, or rocemu a reset command")
                source.clear()
                sink.clear()
                await self.reset()
            for frame in answer.frames:
                if reply := self.arp and self.arp.answer(frame):
                    sink.frames.append(reply)
                else:
                    self.on_frame(frame)
                    source.frames.append(frame)
