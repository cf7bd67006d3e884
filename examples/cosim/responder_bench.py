"""A cocotb bench that joins write_responder.v to rocemu."""

import os
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from perftest_server import PerftestServer
from rocemu_sim import ArpResponder, AxiStream, Bridge, SimPort

ADDRESS, MAC = "192.0.2.2", "02:00:c0:00:02:02"


async def reset(dut: Any, remote_qpn: int = 0x22, first_psn: int = 0xFFFFFE) -> None:
    dut.remote_qpn.value, dut.first_psn.value = remote_qpn, first_psn
    dut.rst.value = 1
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0


async def start(dut: Any) -> Bridge:
    Clock(dut.clk, 4, "ns").start()
    dut.msn_bug.value = int(os.environ["BUG"])
    dut.rx_tvalid.value = 0
    await reset(dut)
    return Bridge(SimPort(os.environ["SIM_PORT"]), dut.clk, AxiStream.of(dut, "rx"), AxiStream.of(dut, "tx"),
                  reset=lambda: reset(dut), arp=ArpResponder(ADDRESS, MAC))


@cocotb.test()
async def conform(dut: Any) -> None:
    """For `rocemu conform`, which has the verdict."""
    await (await start(dut)).run()


@cocotb.test()
async def perftest(dut: Any) -> None:
    """For `ib_write_bw` under `rocemu run`. Its writes must be in the design's memory afterwards."""
    base = int(dut.BASE.value)
    server = PerftestServer(ADDRESS, qpn=int(dut.QPN.value), rkey=int(dut.RKEY.value), memory=base)
    bridge = await start(dut)
    frames: list[bytes] = []
    bridge.on_frame = frames.append
    running = cocotb.start_soon(bridge.run())
    while server.client is None and not running.done():
        await ClockCycles(dut.clk, 100)
    assert server.client is not None, "ib_write_bw has not connected"
    await reset(dut, *server.client)
    server.let_client_start()
    await running

    expected: dict[int, int] = {}
    offset = messages = 0
    for frame in (each for each in frames if each[12:14] == b"\x08\x00"):
        has_reth = frame[42] in (0x06, 0x0A)
        offset = int.from_bytes(frame[54:62], "big") - base if has_reth else offset
        payload = frame[70 if has_reth else 54:-4 - (frame[43] >> 4 & 3)]
        expected.update(enumerate(payload, offset))
        offset, messages = offset + len(payload), messages + has_reth
    assert expected and {index: int(dut.memory[index].value) for index in expected} == expected
    assert int(dut.msn.value) == messages
    cocotb.log.info("%d writes have reached the design's memory", messages)
