// The options that say what devices a daemon has, and what they are plugged into.
#pragma once

#include "dpdk_port/ports.hpp"
#include "emulator/daemon/daemon.hpp"
#include "tools/options/options.hpp"

namespace rocemu::command {

inline constexpr std::array kDeviceOptions{
    OptionSpec{"devices", "N", "devices on the built-in switch (default: 2)"},
    OptionSpec{"device", "KEY=VALUE,...",
               "define a device, with name, ip, gid-index, node, speed, pci and numa; repeat it for more",
               true},
    OptionSpec{"nodes", "N",
               "make the hosts node0, node1, ... at 10.77.0.1, 10.77.0.2, ..., each with a device"},
    OptionSpec{"ports", "N", "ports of each device, 1 or 2; with --iface, each takes an interface"},
    OptionSpec{"iface", "NAME", "share a kernel interface; repeat it for a device on each", true},
    OptionSpec{"driver", "NAME", "for --iface: af_packet (the default) or af_xdp"},
    OptionSpec{"pci", "ADDRESS", "own a NIC that is bound to vfio-pci"},
    OptionSpec{"vdev", "SPEC", "own a virtual DPDK device, such as net_tap0,iface=tap0"},
    OptionSpec{"sim-port", "PATH",
               "trade frames with a hardware simulator at this socket, and follow its clock"},
    OptionSpec{"ip", "ADDRESS/PREFIX",
               "an address of the daemon's own; repeat it for more (default with --sim-port: 192.0.2.1/24)",
               true},
    OptionSpec{"gateway", "ADDRESS", "the router, with --ip; one for each IP version", true},
    OptionSpec{"vlan", "ID", "tag all frames, with --ip"},
    OptionSpec{"mtu", "BYTES",
               "the RDMA MTU, from 256 to 4096 (default: what the link allows; 1024 on --pci and --vdev)"},
    OptionSpec{"pkey", "P_KEY", "one more P_Key after 0xffff and 0x7fff; repeat it for more", true},
    OptionSpec{"limit", "NAME=N", "lower a limit, as in max_qp=64; repeat it for more", true},
    OptionSpec{"fault", "RULE",
               "harm packets or fail calls, as in drop=1%; repeat it for more (see `rocemu fault --help`)",
               true},
    OptionSpec{"seed", "N", "make the rules choose the same packets on every run"},
    OptionSpec{"icrc", "MODE", "for a wrong ICRC: enforce (the default), count or ignore"},
    OptionSpec{"min-ack-timeout", "N",
               "the least exponent of a QP's ACK timeout (default: 14 on a wire, 0 on the switch and with "
               "--sim-port)"},
    OptionSpec{"recovery", "KIND", "from loss, on RC: classic (the default) or adaptive"},
    OptionSpec{"backoff", "KIND", "of ACK timeouts in a row: none (the default) or exponential"},
    OptionSpec{"congestion-control", "KIND", "none (the default) or dcqcn"},
    OptionSpec{"dcqcn", "NAME=VALUE", "set one of its parameters, as in min-rate=10Mb/s; repeat it for more",
               true},
    OptionSpec{"switch-rate", "RATE", "of each port of the switch, as in 1Gb/s (default: no limit)"},
    OptionSpec{"switch-queue", "SIZE", "drop what a port's queue has no room for (default: push back)"},
    OptionSpec{"switch-ecn", "MIN,MAX,SHARE",
               "mark up to SHARE between two depths of that queue, and all beyond (default: 20KB,200KB,5%)"},
    OptionSpec{"map-private", nullptr, "move registered private pages onto shared memory, which is faster"},
    OptionSpec{"threads", nullptr, "give each device an engine thread of its own"},
    OptionSpec{"cpus", "LIST",
               "pin the engine to a CPU, or with --threads each device to the next, as in 2,3"},
    OptionSpec{"poll", nullptr, "never sleep or yield, for an engine with cores to itself"},
    OptionSpec{"eal", "ARGUMENTS", "more arguments for DPDK, separated by spaces", true},
    OptionSpec{"capture", "FILE", "write every frame to a pcap file"},
};

struct DeviceOptions {
  /// Throws with one line that says what is wrong.
  static DeviceOptions from(const Options& given);

  dpdk::ProviderSettings ports;
  /// The socket and the stop signals are left for the command to fill in.
  daemon::Daemon::Settings daemon;
  /// The command-line arguments that give another process the same options.
  std::vector<std::string> arguments;
};

}  // namespace rocemu::command
