#include "tools/rocemu/command_line.hpp"

#include <fmt/format.h>
#include <grp.h>

#include <boost/program_options.hpp>
#include <sstream>

#include "emulator/os/control_client.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::command {
namespace {

namespace po = boost::program_options;
using Arguments = std::span<const std::string>;

constexpr unsigned kHelpWidth = 100;

constexpr OptionSpec kGroupOption{"group", "NAME", "let this group use the socket too"};
constexpr OptionSpec kLogOption{"log-level", "LEVEL",
                                "error, warn, info or debug (default: $ROCEMU_LOG, or warn)"};

/// What the user gave to one subcommand.
struct SubcommandLine : Settings {
  /// What follows "--".
  Arguments command;
  /// The words that belong to no option.
  std::vector<std::string> operands;
};

struct OptionGroup {
  const char* title;
  std::span<const OptionSpec> options;
};

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  std::string_view usage;
  std::string_view example;
  /// Null for one that needs no daemon.
  const char* socket_help;
  bool takes_device_options;
  bool takes_json;
  AnyCommand (*build)(const SubcommandLine&);
  bool takes_operands = false;
  /// In groups, which its help keeps apart. No config file has these.
  std::span<const OptionGroup> own_options{};
};

std::optional<std::string> log_level_from(const SubcommandLine& given) {
  const Setting* level = given.find(kLogOption.name);
  if (level != nullptr && !os::parse_log_level(level->value)) level->must_be("error, warn, info or debug");
  return given.text(kLogOption.name);
}

std::optional<gid_t> group_from(const SubcommandLine& given) {
  const Setting* name = given.find(kGroupOption.name);
  if (name == nullptr) return std::nullopt;
  if (os::SocketAddress::is_abstract(given.text("socket").value_or("")))
    name->complain("needs a --socket that is a file");
  if (const group* entry = getgrnam(name->value.c_str())) return entry->gr_gid;
  return name->number("a group's name or number", [](unsigned /*id*/) { return true; });
}

RunCommand run_from(const SubcommandLine& given) {
  for (const OptionSpec& spec : kDeviceOptions) {
    const Setting* setting = given.find(spec.name);
    if (setting != nullptr && given.find("socket") != nullptr)
      setting->complain("cannot go with --socket: give it to that daemon");
  }
  if (const auto capture = given.text("capture"); capture == "/dev/stdout" || capture == "/dev/fd/1") {
    throw std::invalid_argument{
        "--capture cannot go to standard output, which is the command's: name a file or a pipe"};
  }
  return {.socket = given.text("socket"),
          .log_level = log_level_from(given),
          .device_options = DeviceOptions::from(given),
          .command = {given.command.begin(), given.command.end()},
          .is_quiet = given.has("quiet")};
}

AnyCommand build_run(const SubcommandLine& given) {
  if (given.command.empty())
    throw std::invalid_argument{"no command is given, as in `rocemu run -- ibv_devices`"};
  return run_from(given);
}

AnyCommand build_demo(const SubcommandLine& given) {
  return DemoCommand{.run = run_from(given), .json = given.has("json")};
}

AnyCommand build_daemon(const SubcommandLine& given) {
  const Setting* lifeline = given.find("lifeline");
  const auto is_any = [](unsigned /*descriptor*/) { return true; };
  return DaemonCommand{.socket = given.text("socket").value_or(os::default_socket_path()),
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

constexpr std::array kRunOptions{OptionSpec{"quiet", nullptr, "do not explain the command's failed QPs"}};
constexpr std::array kRunGroups{OptionGroup{"Messages", kRunOptions}};
constexpr std::array kSelectionGroups{OptionGroup{"What to show", kSelectionOptions}};
constexpr std::array kCountersGroups{OptionGroup{"What to show", kCountersOptions}};
constexpr std::array kTopGroups{OptionGroup{"What to show", kTopOptions}};
constexpr std::array kTraceGroups{OptionGroup{"What to show", kTraceOptions}};
constexpr std::array kInspectGroups{OptionGroup{"What to report", kAnalysisOptions}};
constexpr std::array kReplayGroups{kInspectGroups[0],
                                   OptionGroup{"Through our state machines", kReplayOptions},
                                   OptionGroup{"To a live QP", kLiveOptions}};

constexpr const char* kAttachHelp = "use the daemon at PATH, and start none";
constexpr const char* kAskHelp = "the daemon to ask (default: that of the surrounding `rocemu run`)";

constexpr std::string_view kSelectionUsage = "[OPTIONS] [DEVICE] [QPN]";
constexpr std::string_view kFaultUsage =
    R"([OPTIONS] add RULE... | list | clear [NUMBER] | partition DEVICE DEVICE
       rocemu fault [OPTIONS] kill-qp DEVICE QPN | cq-error DEVICE QPN | remove-device DEVICE

A rule is one action and any selectors, joined by commas.
  Actions:   drop, duplicate, reorder, corrupt, ecn, rnr-nak, access-nak, each optionally =SHARE;
             delay=TIME with jitter=TIME; rate=RATE with queue=SIZE
  Selectors: device=NAME, port=N, peer=NAME|ADDRESS, direction=tx|rx, qp=N, opcode=NAME, psn=N[-N],
             nth=N, burst=N, probability=SHARE)";

constexpr std::array kSubcommands{
    Subcommand{"run", "Run a command with RDMA devices visible to it", "[OPTIONS] -- COMMAND...",
               "run -- ibv_devinfo -v", kAttachHelp, true, false, build_run, false, kRunGroups},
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
    Subcommand{"capture", "Start or stop a capture on a running daemon", "[OPTIONS] start FILE | stop",
               "capture --socket rdma.sock start link.pcap", kAskHelp, false, false,
               build_from<CaptureCommand>, true},
    Subcommand{"fault", "Make packets, QPs, CQs or devices fail", kFaultUsage,
               "fault --socket rdma.sock add drop,opcode=write-middle,nth=3", kAskHelp, false, true,
               build_fault, true},
    Subcommand{"link", "Cut a port off, or connect it again", "[OPTIONS] down|up DEVICE [PORT]",
               "link --socket rdma.sock down rocemu0 2", kAskHelp, false, false, build_from<LinkCommand>,
               true},
    Subcommand{"inspect", "Explain a capture: its connections, losses, errors and violations",
               "[OPTIONS] FILE", "inspect link.pcapng --html link.html", nullptr, false, true,
               build_from<InspectCommand>, true, kInspectGroups},
    Subcommand{"replay", "Run a capture through our state machines, or send it to a live QP",
               "[OPTIONS] FILE", "replay link.pcapng --write-messages data",
               "with --to: the daemon to send through, unless a port is named", true, true,
               build_from<ReplayCommand>, true, kReplayGroups},
};

/// Those that have a value, and can stand in a config file.
std::vector<OptionSpec> settings_of(const Subcommand& subcommand) {
  std::vector<OptionSpec> specs;
  if (subcommand.socket_help != nullptr) specs.push_back({"socket", "PATH", subcommand.socket_help});
  if (subcommand.build == build_daemon) specs.push_back(kGroupOption);
  if (!subcommand.takes_device_options) return specs;
  specs.insert(specs.end(), kDeviceOptions.begin(), kDeviceOptions.end());
  specs.push_back(kLogOption);
  return specs;
}

po::options_description describe_options(const OptionGroup& group) {
  po::options_description options{group.title, kHelpWidth};
  auto add = options.add_options();
  for (const OptionSpec& spec : group.options) {
    if (spec.value_name == nullptr) {
      add(spec.name, spec.help);
    } else if (spec.may_repeat) {
      add(spec.name, po::value<std::vector<std::string>>()->value_name(spec.value_name), spec.help);
    } else {
      add(spec.name, po::value<std::string>()->value_name(spec.value_name), spec.help);
    }
  }
  return options;
}

po::options_description options_of(const Subcommand& subcommand) {
  po::options_description options = describe_options({"Options", settings_of(subcommand)});
  auto add = options.add_options();
  if (subcommand.takes_device_options)
    add("config", po::value<std::string>()->value_name("FILE"),
        "read the options above from lines of NAME = VALUE");
  if (subcommand.takes_json) add("json", "print JSON");
  add("help,h", "show this help");
  for (const OptionGroup& group : subcommand.own_options) options.add(describe_options(group));
  return options;
}

AnyCommand parse_subcommand(const Subcommand& subcommand, Arguments arguments) {
  const bool takes_command = subcommand.build == build_run;
  const auto separator = takes_command ? std::ranges::find(arguments, "--") : arguments.end();
  const po::options_description shown = options_of(subcommand);
  po::options_description accepted = shown;
  if (subcommand.build == build_daemon) accepted.add_options()("lifeline", po::value<std::string>());

  // A script that relied on an abbreviation would break when an option is added.
  const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
  const po::parsed_options parsed = po::command_line_parser{std::vector(arguments.begin(), separator)}
                                        .options(accepted)
                                        .style(style)
                                        .allow_unregistered()
                                        .run();
  SubcommandLine given;
  for (const po::option& option : parsed.options) {
    const std::string& word = option.original_tokens.front();
    if (option.unregistered) {
      throw std::invalid_argument{
          fmt::format("unknown option '{}'; see `rocemu {} --help`", word, subcommand.name)};
    }
    if (!option.string_key.empty()) {
      given.add({.name = option.string_key, .value = option.value.empty() ? "yes" : option.value.front()});
    } else if (subcommand.takes_operands) {
      given.operands.push_back(word);
    } else {
      throw std::invalid_argument{
          fmt::format("unexpected '{}'{}", word, takes_command ? ": put -- before the command" : "")};
    }
  }
  po::variables_map flags;
  po::store(parsed, flags);
  if (separator != arguments.end()) given.command = {separator + 1, arguments.end()};
  if (!flags.contains("help")) {
    if (const auto config = given.text("config"))
      given.fill_in_from(read_config_file(*config, settings_of(subcommand)));
    return subcommand.build(given);
  }

  std::ostringstream table;
  table << shown;
  return PrintCommand{fmt::format("{}.\n\nUsage: rocemu {} {}\n\n{}\nExample: rocemu {}\n",
                                  subcommand.summary, subcommand.name, subcommand.usage, table.str(),
                                  subcommand.example)};
}

std::string overview() {
  std::string text = "An RDMA network card in a process.\n\nUsage: rocemu COMMAND [OPTIONS]\n\nCommands:\n";
  for (const Subcommand& subcommand : kSubcommands)
    text += fmt::format("  {:<10}{}\n", subcommand.name, subcommand.summary);
  return text + "\n`rocemu COMMAND --help` shows a command's options, and `rocemu --version` the version.\n";
}

}  // namespace

AnyCommand parse_command_line(Arguments arguments) {
  if (arguments.empty()) throw std::invalid_argument{"no command is given; see `rocemu --help`"};
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") return PrintCommand{overview()};
  if (name == "--version") return PrintCommand{"rocemu " ROCEMU_VERSION "\n"};

  const auto* subcommand = std::ranges::find(kSubcommands, name, &Subcommand::name);
  if (subcommand == kSubcommands.end()) {
    throw std::invalid_argument{fmt::format("unknown command '{}'; see `rocemu --help`", name)};
  }
  return parse_subcommand(*subcommand, arguments.subspan(1));
}

}  // namespace rocemu::command
