// The options of `rocemu conform`.
#pragma once

#include "emulator/conformance/cases.hpp"
#include "emulator/conformance/fixed_peer.hpp"
#include "tools/rocemu/device_options.hpp"

namespace rocemu::command {

// A config file may set the options of these two groups.
inline constexpr std::array kPeerOptions{
    OptionSpec{"peer", "ADDRESS", "the IP address of the implementation to test"},
    OptionSpec{"agent", "HOST", "where its rocemu-agent listens (default: the peer's address)"},
    OptionSpec{"agent-port", "PORT", "the agent's TCP port (default: 18791)"},
    OptionSpec{"peer-mac", "ADDRESS", "for a peer that does not answer ARP"},
    OptionSpec{"patience", "TIME",
               "how long the peer may take to answer (default: 2s, or 100us of a simulator's time)"},
};
inline constexpr std::array kDesignOptions{
    OptionSpec{"peer-qpn", "N", "the number of its RC QP; with this, no agent is used"},
    OptionSpec{"peer-psn", "N", "the PSN that it expects after a reset (default: 0)"},
    OptionSpec{"peer-rkey", "N", "the key of its memory"},
    OptionSpec{"peer-memory", "ADDRESS,SIZE", "the range that the key opens, as in 0x10000,64KiB"},
    OptionSpec{"peer-mtu", "BYTES", "the QP's path MTU (default: 1024)"},
    OptionSpec{"peer-operations", "LIST", "what it serves, of write, read and atomic (default: write)"},
    OptionSpec{"peer-reads", "N", "how many reads and atomics it can have outstanding (default: 1)"},
    OptionSpec{"tester-qpn", "N", "the QP that it answers to (default: the same number as its own)"},
    OptionSpec{"reset", "COMMAND",
               "a shell command that resets it (default with --sim-port: a RESET message)"},
};
inline constexpr std::array kCaseOptions{
    OptionSpec{"case", "PATTERN", "run only these, as in 'responder.*'; repeat it for more", true},
    OptionSpec{"except", "PATTERN", "leave these out; repeat it for more", true},
    OptionSpec{"list", nullptr, "print the cases and their rules, and run none"},
    OptionSpec{"captures", "FOLDER", "where each failure leaves its capture (default: conform-captures)"},
    OptionSpec{"junit", "FILE", "also write the results as JUnit XML"},
    OptionSpec{"html", "FILE", "also write a page with a ladder diagram of each case"},
};

struct ConformCommand {
  /// The operands are patterns, like those of `--case`. Throws with one line that says what is wrong.
  static ConformCommand from(const Options& given, std::span<const std::string> operands);

  std::vector<conformance::ConformanceCase> cases;
  bool only_lists = false;
  bool json = false;
  std::optional<std::string> log_level{};

  /// Without a port of its own, the tester borrows one of this daemon's.
  std::optional<std::string> socket{};
  DeviceOptions device_options{};
  wire::IpAddress peer{};
  std::optional<wire::MacAddress> peer_mac{};
  Time patience{};
  std::string agent{};
  std::uint16_t agent_port = 0;
  std::optional<conformance::FixedDesign> design{};
  std::optional<std::string> reset{};

  std::string captures{};
  std::optional<std::string> junit{};
  std::optional<std::string> html{};
};

}  // namespace rocemu::command
