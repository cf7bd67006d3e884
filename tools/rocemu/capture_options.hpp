// The options of `inspect` and `replay`.
#pragma once

#include "emulator/capture/analysis/analysis_options.hpp"
#include "emulator/capture/live/live_sender.hpp"
#include "tools/rocemu/device_options.hpp"

namespace rocemu::command {

inline constexpr std::array kAnalysisOptions{
    OptionSpec{"qp", "NUMBER", "only connections with this QP at either end"},
    OptionSpec{"address", "ADDRESS", "only packets from or to this IP address, GID or lid:NUMBER"},
    OptionSpec{"packets", nullptr, "list each packet with all its fields, before the report"},
    OptionSpec{"messages", nullptr, "list each rebuilt message, before the report"},
    OptionSpec{"all", nullptr, "do not cut the report's lists short"},
    OptionSpec{"html", "FILE", "also write the report as a page, with plots and diagrams"},
    OptionSpec{"trust-bad-icrc", nullptr, "analyse packets with a bad ICRC as if they were sound"},
    OptionSpec{"max-connections", "N", "refuse a capture that has more (default: 65536)"},
};

inline constexpr std::array kReplayOptions{
    OptionSpec{"passive-memory", nullptr,
               "only RDMA changed the memory, so a read must agree with the writes"},
    OptionSpec{"memory-limit", "MIB", "memory kept for comparing reads with writes (default: 64)"},
    OptionSpec{"write-frames", "FILE", "write what our responders send to a pcap file"},
    OptionSpec{"write-messages", "FOLDER", "write each message's data to a file"},
};

inline constexpr std::array kLiveOptions{
    OptionSpec{"to", "ADDRESS", "send one side's requests to a live QP at this address"},
    OptionSpec{"to-qp", "NUMBER", "that QP"},
    OptionSpec{"from", "ADDRESS", "the daemon's address that the QP has for its peer"},
    OptionSpec{"from-qp", "NUMBER", "the source QP of datagrams"},
    OptionSpec{"sender", "ADDRESS", "whose captured requests to send (default: the first that has any)"},
    OptionSpec{"psn", "NUMBER", "the first PSN that the QP expects"},
    OptionSpec{"rkey", "[OLD=]NEW", "replace an rkey, or all others; can be repeated", true},
    OptionSpec{"va", "[OLD=]NEW", "move addresses from OLD on, or from the first; can be repeated", true},
    OptionSpec{"qkey", "NUMBER", "the Q_Key of datagrams"},
    OptionSpec{"speed", "FACTOR", "a multiple of the captured pace, or max (default: 1)"},
};

struct InspectCommand {
  /// Throws with one line that says what is wrong.
  static InspectCommand from(const Options& given, std::span<const std::string> operands);

  /// "-" is standard input.
  std::string file;
  analysis::AnalysisOptions scope;
  bool lists_packets = false;
  bool lists_messages = false;
  bool is_complete = false;
  bool json = false;
  std::optional<std::string> html;
};

struct LiveOptions {
  live::LiveTarget target;
  /// A running daemon. Without one, a private daemon gets the device options.
  std::optional<std::string> socket;
  DeviceOptions device_options;
};

struct ReplayCommand {
  static ReplayCommand from(const Options& given, std::span<const std::string> operands);

  InspectCommand inspect;
  bool has_passive_memory = false;
  std::optional<std::size_t> memory_bytes;
  std::optional<std::string> frames_file;
  std::optional<std::string> messages_folder;
  std::optional<LiveOptions> live;
};

}  // namespace rocemu::command
