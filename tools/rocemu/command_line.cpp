#include "tools/rocemu/command_line.hpp"

#include <fmt/format.h>
#include <grp.h>

#include <algorithm>
#include <array>

#include "emulator/os/control_client.hpp"
#include "emulator/os/log.hpp"
#include "tools/rocemu/config_file.hpp"

namespace rocemu::command {
namespace {

using Arguments = std::span<const std::string>;

constexpr OptionSpec kGroupOption{"group", "NAME", "let this group use the socket too"};
constexpr OptionSpec kLogOption{"log-level", "LEVEL",
                                "error, warn, info or debug (default: $ROCEMU_LOG, or warn)"};

/// What the user gave to one subcommand.
struct SubcommandLine : Options {
  /// What follows "--".
  Arguments command;
  /// The words that belong to no option.
  std::vector<std::string> operands;
};

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  std::string_view usage;
  std::string_view example;
  /// Null for a subcommand that has no --socket.
  const char* socket_help;
  bool takes_device_options;
  bool takes_json;
  AnyCommand (*build)(const SubcommandLine&);
  bool takes_operands = false;
  /// The options that only this subcommand has, in the groups of its help.
  std::span<const OptionGroup> own_options{};
};

std::optional<std::string> log_level_from(const SubcommandLine& given) {
  const Option* level = given.find(kLogOption.name);
  if (level != nullptr && !os::parse_log_level(level->value)) level->must_be("error, warn, info or debug");
  return given.optional_text(kLogOption.name);
}

std::optional<gid_t> group_from(const SubcommandLine& given) {
  const Option* name = given.find(kGroupOption.name);
  if (name == nullptr) return std::nullopt;
  if (os::UnixAddress::is_abstract(given.text("socket"))) name->complain("needs a --socket that is a file");
  if (const group* entry = getgrnam(name->value.c_str())) return entry->gr_gid;
  return name->number("a group's name or number", [](unsigned /*id*/) { return true; });
}

RunCommand run_from(const SubcommandLine& given) {
  for (const OptionSpec& spec : kDeviceOptions) {
    const Option* option = given.find(spec.name);
    const bool seeds_perturbation = std::string_view{spec.name} == "seed" && given.has("perturb");
    if (option != nullptr && given.find("socket") != nullptr && !seeds_perturbation)
      option->complain("cannot go with --socket: give it to that daemon");
  }
  if (const auto capture = given.optional_text("capture");
      capture == "/dev/stdout" || capture == "/dev/fd/1") {
    throw UsageError{"--capture cannot go to standard output, which is the command's: name a file or a pipe"};
  }
  return {.socket = given.optional_text("socket"),
          .log_level = log_level_from(given),
          .device_options = DeviceOptions::from(given),
          .command = {given.command.begin(), given.command.end()},
          .is_quiet = given.has("quiet")};
}

AnyCommand build_run(const SubcommandLine& given) {
  if (given.command.empty()) throw UsageError{"no command is given, as in `rocemu run -- ibv_devices`"};
  RunCommand run = run_from(given);
  run.checks = CheckOptions::from(given);
  return run;
}

AnyCommand build_on(const SubcommandLine& given) {
  if (given.operands.size() != 1 || given.command.empty())
    throw UsageError{"it takes a node or a device, and a command, as in `rocemu on node1 -- ibv_devices`"};
  return OnCommand{.socket = given.text("socket", os::socket_path_from_environment()),
                   .host = given.operands.front(),
                   .command = {given.command.begin(), given.command.end()}};
}

AnyCommand build_sysfs(const SubcommandLine& given) { return SysfsCommand{given.has("json")}; }

AnyCommand build_sweep(const SubcommandLine& given) {
  SweepCommand sweep = SweepCommand::from(given, given.command);
  sweep.log_level = log_level_from(given);
  return sweep;
}

AnyCommand build_conform(const SubcommandLine& given) {
  ConformCommand conform = ConformCommand::from(given, given.operands);
  conform.log_level = log_level_from(given);
  return conform;
}

AnyCommand build_demo(const SubcommandLine& given) {
  return DemoCommand{.run = run_from(given), .json = given.has("json")};
}

AnyCommand build_daemon(const SubcommandLine& given) {
  const Option* lifeline = given.find("lifeline");
  const auto is_any = [](unsigned /*descriptor*/) { return true; };
  return DaemonCommand{.socket = given.text("socket", os::default_socket_path()),
                       .group = group_from(given),
                       .log_level = log_level_from(given),
                       .device_options = DeviceOptions::from(given),
                       .lifeline = lifeline != nullptr
                                       ? std::optional<int>{lifeline->number("a descriptor", is_any)}
                                       : std::nullopt};
}

template <typename Options>
AnyCommand build_from(const SubcommandLine& given) {
  return Options{Options::from(given, given.operands)};
}

AnyCommand build_fault(const SubcommandLine& given) { return fault_from(given, given.operands); }

constexpr std::array kRunOptions{
    OptionSpec{"quiet", nullptr, "do not explain the command's failed QPs, or print notes"}};
constexpr std::array kRunGroups{OptionGroup{"Checks", kCheckOptions}, OptionGroup{"Messages", kRunOptions}};
constexpr std::array kSweepGroups{OptionGroup{"The runs", kSweepOptions}};
constexpr std::array kSelectionGroups{OptionGroup{"What to show", kSelectionOptions}};
constexpr std::array kCountersGroups{OptionGroup{"What to show", kCountersOptions}};
constexpr std::array kTopGroups{OptionGroup{"What to show", kTopOptions}};
constexpr std::array kTraceGroups{OptionGroup{"What to show", kTraceOptions}};
constexpr std::array kInspectGroups{OptionGroup{"What to report", kAnalysisOptions}};
constexpr std::array kReplayGroups{kInspectGroups[0],
                                   OptionGroup{"Through our state machines", kReplayOptions},
                                   OptionGroup{"To a live QP", kLiveOptions}};

constexpr std::array kConformGroups{
    OptionGroup{"The peer, also from a config file", kPeerOptions},
    OptionGroup{"A design with no host, also from a config file", kDesignOptions},
    OptionGroup{"The cases and the reports", kCaseOptions}};

constexpr const char* kAttachHelp = "use the daemon at PATH, and start none";
constexpr const char* kAskHelp = "the daemon to ask (default: that of the surrounding `rocemu run`)";

constexpr std::string_view kSelectionUsage = "[OPTIONS] [DEVICE] [QPN]";
constexpr std::string_view kFaultUsage =
    R"([OPTIONS] add RULE... | list | clear [NUMBER] | partition DEVICE DEVICE
       rocemu fault [OPTIONS] kill-qp DEVICE QPN | cq-error DEVICE QPN | remove-device DEVICE

A rule is one action and any selectors, joined by commas.
  Actions:   drop, duplicate, reorder, corrupt, ecn, rnr-nak, access-nak, each optionally =SHARE;
             delay=TIME with jitter=TIME; rate=RATE with queue=SIZE;
             status=NAME for a send WQE; fail with verb=NAME, errno=NAME and site=N for a call
  Selectors: device=NAME, port=N, peer=NAME|ADDRESS, direction=tx|rx, qp=N, opcode=NAME, psn=N[-N],
             nth=N, burst=N, probability=SHARE)";

constexpr std::array kSubcommands{
    Subcommand{"run", "Run a command with RDMA devices visible to it", "[OPTIONS] -- COMMAND...",
               "run -- ibv_devinfo -v", kAttachHelp, true, false, build_run, false, kRunGroups},
    Subcommand{"on", "Run a command on a node, or with only one device in sight",
               "[OPTIONS] NAME -- COMMAND...", "on node1 -- ibv_devices", kAskHelp, false, false, build_on,
               true},
    Subcommand{"ssh", "Run a shell command on a node, in place of ssh", "[SSH OPTIONS] NAME [COMMAND...]",
               "ssh node1 hostname", nullptr, false, false, nullptr, true},
    Subcommand{"sweep", "Run a command once for each call that can fail, and fail that call",
               "[OPTIONS] -- COMMAND...", "sweep --junit sweep.xml -- ./program", nullptr, true, true,
               build_sweep, false, kSweepGroups},
    Subcommand{"daemon", "Serve devices until SIGTERM or SIGINT", "[OPTIONS]",
               "daemon --socket rdma.sock --devices 4",
               "listen at PATH (default: $XDG_RUNTIME_DIR/rocemu.sock)", true, false, build_daemon},
    Subcommand{"demo", "Try every transport and operation, and show the rates", "[OPTIONS]",
               "demo --mtu 1024", kAttachHelp, true, true, build_demo},
    Subcommand{"status", "Show a daemon's devices and clients", "[OPTIONS]", "status --socket rdma.sock",
               kAskHelp, false, true, build_from<StatusCommand>},
    Subcommand{"counters", "Show the counters of devices and QPs", kSelectionUsage,
               "counters --socket rdma.sock --qps --prometheus", kAskHelp, false, true,
               build_from<CountersCommand>, true, kCountersGroups},
    Subcommand{"qp", "Show the whole context of QPs", kSelectionUsage, "qp --socket rdma.sock rocemu0 0x100",
               kAskHelp, false, true, build_from<QpCommand>, true, kSelectionGroups},
    Subcommand{"why", "Explain failed and stalled QPs, failed connections and dropped datagrams",
               kSelectionUsage, "why --socket rdma.sock", kAskHelp, false, true, build_from<WhyCommand>, true,
               kSelectionGroups},
    Subcommand{"top", "Show the rates of devices and their busiest QPs", "[OPTIONS]",
               "top --socket rdma.sock --interval 500ms", kAskHelp, false, true, build_from<TopCommand>,
               false, kTopGroups},
    Subcommand{"trace", "Follow work requests, packets, completions, states and events", kSelectionUsage,
               "trace --socket rdma.sock --kind work,completion rocemu0", kAskHelp, false, true,
               build_from<TraceCommand>, true, kTraceGroups},
    Subcommand{"sysfs", "Print the real path of the directory that stands in for /sys", "[OPTIONS]", "sysfs",
               nullptr, false, true, build_sysfs},
    Subcommand{"capture", "Start or stop a capture on a running daemon", "[OPTIONS] start FILE | stop",
               "capture --socket rdma.sock start link.pcap", kAskHelp, false, false,
               build_from<CaptureCommand>, true},
    Subcommand{"fault", "Make packets, WQEs, calls, QPs, CQs or devices fail", kFaultUsage,
               "fault --socket rdma.sock add drop,opcode=write-middle,nth=3", kAskHelp, false, true,
               build_fault, true},
    Subcommand{"link", "Cut a port or a node off, or connect it again",
               "[OPTIONS] down|up DEVICE|NODE [PORT]", "link --socket rdma.sock down rocemu0 2", kAskHelp,
               false, false, build_from<LinkCommand>, true},
    Subcommand{"inspect", "Explain a capture: its connections, losses, errors and violations",
               "[OPTIONS] FILE", "inspect link.pcapng --html link.html", nullptr, false, true,
               build_from<InspectCommand>, true, kInspectGroups},
    Subcommand{"replay", "Run a capture through our state machines, or send it to a live QP",
               "[OPTIONS] FILE", "replay link.pcapng --write-messages data",
               "with --to: the daemon to send through, unless a port is named", true, true,
               build_from<ReplayCommand>, true, kReplayGroups},
    Subcommand{"conform", "Test another implementation of RoCE against the rules of the protocol",
               "--peer ADDRESS [OPTIONS] [PATTERN...]",
               "conform --iface eth0 --peer 192.0.2.2 --html report.html",
               "the daemon to send through, unless a port is named", true, true, build_conform, true,
               kConformGroups},
};

/// The options that a config file may set too.
std::vector<OptionSpec> config_keys_of(const Subcommand& subcommand) {
  std::vector<OptionSpec> specs;
  if (subcommand.socket_help != nullptr) specs.push_back({"socket", "PATH", subcommand.socket_help});
  if (subcommand.build == build_daemon) specs.push_back(kGroupOption);
  if (!subcommand.takes_device_options) return specs;
  specs.insert(specs.end(), kDeviceOptions.begin(), kDeviceOptions.end());
  specs.push_back(kLogOption);
  return specs;
}

/// The first group of the subcommand's help.
std::vector<OptionSpec> general_options_of(const Subcommand& subcommand) {
  std::vector<OptionSpec> specs = config_keys_of(subcommand);
  if (subcommand.takes_device_options)
    specs.push_back({"config", "FILE", "read the options above from lines of NAME = VALUE"});
  if (subcommand.takes_json) specs.push_back({"json", nullptr, "print JSON"});
  specs.push_back({"help,h", nullptr, "show this help"});
  return specs;
}

SubcommandLine read_line(const Subcommand& subcommand, std::vector<OptionGroup> groups, Arguments arguments) {
  // Only `run` passes this, to its private daemon, so the help does not show it.
  constexpr std::array kLifelineOption{OptionSpec{"lifeline", "FD", ""}};
  if (subcommand.build == build_daemon) groups.push_back({"", kLifelineOption});
  const bool takes_command =
      subcommand.build == build_run || subcommand.build == build_on || subcommand.build == build_sweep;
  const auto separator = takes_command ? std::ranges::find(arguments, "--") : arguments.end();
  ParsedArguments parsed =
      parse_arguments({arguments.begin(), separator}, groups, fmt::format("rocemu {}", subcommand.name));
  if (!subcommand.takes_operands && !parsed.operands.empty()) {
    throw UsageError{fmt::format("unexpected '{}'{}", parsed.operands.front(),
                                 takes_command ? ": put -- before the command" : "")};
  }
  for (const std::string& name : parsed.options.names()) {
    for (const Option& option : parsed.options.all(name)) {
      if (option.value.empty()) option.complain("is empty");
    }
  }
  const Arguments command{separator == arguments.end() ? separator : separator + 1, arguments.end()};
  return {std::move(parsed.options), command, std::move(parsed.operands)};
}

AnyCommand parse_subcommand(const Subcommand& subcommand, Arguments arguments) {
  if (subcommand.name == "ssh" &&
      (arguments.empty() || (arguments.front() != "--help" && arguments.front() != "-h")))
    return OnCommand::from_ssh_arguments(arguments);
  const std::vector<OptionSpec> general = general_options_of(subcommand);
  std::vector<OptionGroup> groups{{"Options", general}};
  groups.insert(groups.end(), subcommand.own_options.begin(), subcommand.own_options.end());
  SubcommandLine given = read_line(subcommand, groups, arguments);
  if (given.has("help")) {
    return PrintCommand{fmt::format("{}.\n\nUsage: rocemu {} {}\n\n{}\nExample: rocemu {}\n",
                                    subcommand.summary, subcommand.name, subcommand.usage,
                                    option_table(groups), subcommand.example)};
  }
  if (const Option* config = given.find("config")) {
    std::vector<OptionSpec> keys = config_keys_of(subcommand);
    if (subcommand.build == build_conform) {
      keys.insert(keys.end(), kPeerOptions.begin(), kPeerOptions.end());
      keys.insert(keys.end(), kDesignOptions.begin(), kDesignOptions.end());
    }
    given.fill_in_from(read_config_file(config->value, keys));
  }
  return subcommand.build(given);
}

std::string overview() {
  std::string text = "An RDMA network card in a process.\n\nUsage: rocemu COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Subcommand& subcommand : kSubcommands)
    text += fmt::format("  {:<10}{}\n", subcommand.name, subcommand.summary);
  return text + "\n`rocemu COMMAND --help` shows a command's options, and `rocemu --version` the version.\n";
}

}  // namespace

AnyCommand parse_command_line(Arguments arguments) {
  if (arguments.empty()) throw UsageError{"no command is given; see `rocemu --help`"};
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") return PrintCommand{overview()};
  if (name == "--version") return PrintCommand{"rocemu " ROCEMU_VERSION "\n"};

  const auto* subcommand = std::ranges::find(kSubcommands, name, &Subcommand::name);
  if (subcommand == kSubcommands.end()) {
    throw UsageError{fmt::format("unknown command '{}'; see `rocemu --help`", name)};
  }
  return parse_subcommand(*subcommand, arguments.subspan(1));
}

}  // namespace rocemu::command
