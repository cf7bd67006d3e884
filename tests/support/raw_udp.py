"""Sends and receives UDP datagrams through a raw packet QP, with pyverbs.

Each line of standard input is a command, and gets one line in answer:

    send MAC SOURCE DESTINATION PORT TEXT [COUNT]    has the device fill in the checksums
    receive                                          prints the next datagram's text, and "ok" or "bad" for its sums
"""

import ipaddress
import socket
import struct
import sys

import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.flow import Flow, FlowAttr
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.spec import TcpUdpSpec
from pyverbs.wr import SGE, RecvWR, SendWR

SLOT, SLOTS = 2048, 1024


def mac_bytes(text):
    return bytes.fromhex(text.replace(":", ""))


class Endpoint:
    def __init__(self, device, mac, port):
        self.mac, self.port = mac_bytes(mac), int(port)
        context = Context(name=device)
        pd = PD(context)
        self.send_cq, self.receive_cq = CQ(context, 1), CQ(context, SLOTS)
        self.qp = QP(pd, QPInitAttr(qp_type=e.IBV_QPT_RAW_PACKET, scq=self.send_cq, rcq=self.receive_cq,
                                    cap=QPCap(max_recv_wr=SLOTS)), QPAttr(port_num=1))
        self.mr = MR(pd, SLOT * (SLOTS + 1), e.IBV_ACCESS_LOCAL_WRITE)
        for slot in range(1, SLOTS + 1):
            self.qp.post_recv(RecvWR(slot, 1, [SGE(self.mr.buf + slot * SLOT, SLOT, self.mr.lkey)]))
        rule = FlowAttr(num_of_specs=1, port=1)
        rule.specs.append(TcpUdpSpec(e.IBV_FLOW_SPEC_UDP, dst_port=self.port))
        self.flow = Flow(self.qp, rule)

    def send(self, mac, source, destination, port, text, count=1):
        datagram = struct.pack("!HHHH", self.port, int(port), 8 + len(text), 0) + text.encode()
        addresses = ipaddress.ip_address(source).packed + ipaddress.ip_address(destination).packed
        if ":" in source:
            header = struct.pack("!HIHBB", 0x86DD, 6 << 28, len(datagram), socket.IPPROTO_UDP, 64)
        else:
            header = struct.pack("!HHHIBBH", 0x0800, 0x4500, 20 + len(datagram), 0, 64, socket.IPPROTO_UDP, 0)
        frame = mac_bytes(mac) + self.mac + header + addresses + datagram
        self.mr.write(frame, len(frame))
        for _ in range(int(count)):
            self.qp.post_send(SendWR(num_sge=1, sg=[SGE(self.mr.buf, len(frame), self.mr.lkey)],
                                     send_flags=e.IBV_SEND_SIGNALED | e.IBV_SEND_IP_CSUM))
            status = next_completion(self.send_cq).status
        return f"status {status}"

    def receive(self):
        completion = next_completion(self.receive_cq)
        frame = self.mr.read(completion.byte_len, completion.wr_id * SLOT)
        udp = frame[34 if frame[12] == 8 else 54:]
        text = udp[8:int.from_bytes(udp[4:6], "big")].decode("ascii", "replace")
        return f"{text!a} {'ok' if completion.wc_flags & e.IBV_WC_IP_CSUM_OK else 'bad'}"


def next_completion(cq):
    while not (completions := cq.poll()[1]):
        pass
    return completions[0]


if __name__ == "__main__":
    endpoint = Endpoint(*sys.argv[1:])
    print("ready", endpoint.qp.qp_num, flush=True)
    for line in sys.stdin:
        command, *arguments = line.split()
        print(getattr(endpoint, command)(*arguments), flush=True)
