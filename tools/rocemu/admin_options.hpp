// The options of the commands that query or change a running daemon.
#pragma once

#include <variant>

#include "emulator/abi/admin.hpp"
#include "tools/options/options.hpp"
#include "wire/time.hpp"

namespace rocemu::command {

using Operands = std::span<const std::string>;

inline constexpr OptionSpec kDeviceFilter{"device", "NAME", "only this device; the same as the operand"};
inline constexpr OptionSpec kQpFilter{"qp", "NUMBER",
                                      "only the QP with this number; the same as the operand"};
inline constexpr std::array kSelectionOptions{kDeviceFilter, kQpFilter};
inline constexpr std::array kCountersOptions{
    kDeviceFilter,
    kQpFilter,
    OptionSpec{"qps", nullptr, "add those of each QP that has had traffic"},
    OptionSpec{"nonzero", nullptr, "leave out the counters that are zero"},
    OptionSpec{"prometheus", nullptr, "print Prometheus text"},
};
inline constexpr std::array kTopOptions{
    OptionSpec{"interval", "TIME", "between two readings (default: 1s)"},
    OptionSpec{"count", "N", "stop after this many"},
};
inline constexpr std::array kTraceOptions{
    kDeviceFilter,
    kQpFilter,
    OptionSpec{"kind", "LIST",
               "some of work, packet, completion, state, event, cm and failure, joined by commas", true},
    OptionSpec{"count", "N", "stop after this many records"},
};

// Each `from` throws with one line that says what is wrong.

/// What these commands have in common: which daemon to ask, and about which of its devices and QPs.
struct AdminCommand {
  /// The operands may be a device, a QP's number, or both.
  static AdminCommand from(const Options& given, Operands operands);

  std::string socket;
  bool json = false;
  /// An empty device selects all devices, and a zero QPN all QPs.
  std::string device{};
  std::uint32_t qpn = 0;
};

struct StatusCommand : AdminCommand {};
struct QpCommand : AdminCommand {};
struct WhyCommand : AdminCommand {};
struct ListRulesCommand : AdminCommand {};

struct CountersCommand : AdminCommand {
  static CountersCommand from(const Options& given, Operands operands);

  bool has_qps = false;
  bool omits_zeros = false;
  bool is_prometheus = false;
};

struct TopCommand : AdminCommand {
  static TopCommand from(const Options& given, Operands operands);

  Time interval = std::chrono::seconds{1};
  std::optional<unsigned> count{};
};

struct TraceCommand : AdminCommand {
  static TraceCommand from(const Options& given, Operands operands);

  abi::Flags<abi::TraceKind> kinds{};
  std::optional<unsigned> count{};
};

struct AddRulesCommand : AdminCommand {
  std::vector<std::string> rules;
};

struct ClearRulesCommand : AdminCommand {
  /// Zero clears all rules.
  std::uint32_t id = 0;
};

struct KillQpCommand : AdminCommand {};
struct BreakCqCommand : AdminCommand {};
struct RemoveDeviceCommand : AdminCommand {};

using FaultCommand = std::variant<AddRulesCommand, ListRulesCommand, ClearRulesCommand, KillQpCommand,
                                  BreakCqCommand, RemoveDeviceCommand>;
FaultCommand fault_from(const Options& given, Operands operands);

struct LinkCommand : AdminCommand {
  static LinkCommand from(const Options& given, Operands operands);

  std::uint32_t port = abi::kFirstPort;
  bool is_up = false;
};

struct CaptureCommand : AdminCommand {
  static CaptureCommand from(const Options& given, Operands operands);

  /// With no file, the command stops the capture.
  std::optional<std::string> file{};
};

}  // namespace rocemu::command
