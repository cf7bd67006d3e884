#include "tools/rocemu/capture_options.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <limits>

#include "emulator/os/control_client.hpp"

namespace rocemu::command {
namespace {

constexpr double kLeastSpeed = 1e-6;

template <std::unsigned_integral T>
std::optional<T> number_from(const Options& given, std::string_view name, std::string_view what, T least = 0,
                             T most = std::numeric_limits<T>::max()) {
  const Option* option = given.find(name);
  if (option == nullptr) return std::nullopt;
  const std::optional<T> number = parse_unsigned<T>(option->value);
  if (!number || *number < least || *number > most) option->must_be(what);
  return number;
}

template <typename T>
std::optional<T> field_of_24_bits(const Options& given, std::string_view name) {
  const auto number = number_from<std::uint32_t>(given, name, "a number up to 0xffffff", 0, wire::kMask24);
  return number ? std::optional{T{*number}} : std::nullopt;
}

std::optional<wire::IpAddress> address_from(const Options& given, std::string_view name, bool may_be_lid) {
  constexpr std::string_view kLidMark = "lid:";
  const Option* option = given.find(name);
  if (option == nullptr) return std::nullopt;
  if (may_be_lid && option->value.starts_with(kLidMark)) {
    if (const auto lid = parse_unsigned<std::uint16_t>(option->value.substr(kLidMark.size())))
      return capture::address_of_lid(*lid);
  }
  const std::optional<wire::IpAddress> address = wire::IpAddress::parse(option->value);
  if (!address) option->must_be(may_be_lid ? "an IP address, a GID or lid:NUMBER" : "an IP address");
  return address;
}

template <std::unsigned_integral T>
std::map<std::optional<T>, T> replacements_from(const Options& given, std::string_view name) {
  std::map<std::optional<T>, T> replacements;
  for (const Option& option : given.all(name)) {
    const std::size_t sign = option.value.find('=');
    const bool has_old = sign != std::string::npos;
    const std::optional<T> old = has_old ? parse_unsigned<T>(option.value.substr(0, sign)) : std::nullopt;
    const std::optional<T> replacement = parse_unsigned<T>(option.value.substr(has_old ? sign + 1 : 0));
    if (!replacement || has_old != old.has_value())
      option.must_be(fmt::format("NEW or OLD=NEW, with numbers of {} bits", 8 * sizeof(T)));
    if (!replacements.emplace(old, *replacement).second)
      option.complain(fmt::format("{} replaces the same again", option.value));
  }
  return replacements;
}

std::optional<double> speed_from(const Options& given) {
  const Option* option = given.find("speed");
  if (option == nullptr) return 1;
  if (option->value == "max") return std::nullopt;
  char* end = nullptr;
  const double speed = std::strtod(option->value.c_str(), &end);
  if (*end != '\0' || !std::isfinite(speed) || speed < kLeastSpeed)
    option->must_be("a number above zero, or max");
  return speed;
}

void forbid_options(const Options& given, std::span<const OptionSpec> options, std::string_view complaint) {
  for (const OptionSpec& spec : options) {
    if (const Option* option = given.find(spec.name)) option->complain(complaint);
  }
}

LiveOptions live_options_from(const Options& given, const wire::IpAddress& destination) {
  forbid_options(given, kReplayOptions,
                 "cannot go with --to, where the live QP takes the place of our state machines");
  const std::optional<wire::Qpn> qp = field_of_24_bits<wire::Qpn>(given, "to-qp");
  if (!qp) throw UsageError{"--to needs --to-qp, the number of the live QP"};
  LiveOptions options{
      .target = {.destination = destination,
                 .source = address_from(given, "from", false).value_or(wire::IpAddress{}),
                 .sender = address_from(given, "sender", true),
                 .rewrites = {.destination_qp = *qp,
                              .first_psn = field_of_24_bits<wire::Psn>(given, "psn"),
                              .source_qp = field_of_24_bits<wire::Qpn>(given, "from-qp"),
                              .qkey = number_from<std::uint32_t>(given, "qkey", "a number of 32 bits"),
                              .rkeys = replacements_from<std::uint32_t>(given, "rkey"),
                              .addresses = replacements_from<std::uint64_t>(given, "va")},
                 .speed = speed_from(given)},
      .socket = given.optional_text("socket"),
      .device_options = DeviceOptions::from(given)};
  if (const Option* simulator = given.find("sim-port"))
    simulator->complain("goes with daemon, run and conform");
  if (!options.socket && options.device_options.ports.has_wire()) return options;
  forbid_options(given, kDeviceOptions,
                 options.socket ? "cannot go with --socket: give it to that daemon"
                                : "needs --iface, --pci or --vdev here");
  options.socket = options.socket.value_or(os::socket_path_from_environment());
  return options;
}

/// An output file is truncated when it is opened, so it must not be the input.
void forbid_overwriting(const Options& given, const std::string& input) {
  for (const char* name : {"html", "write-frames", "capture"}) {
    const Option* option = given.find(name);
    std::error_code error;
    if (option != nullptr &&
        std::filesystem::equivalent(option->value, input == "-" ? "/dev/stdin" : input, error))
      option->complain("would overwrite the capture");
  }
}

}  // namespace

InspectCommand InspectCommand::from(const Options& given, std::span<const std::string> operands) {
  if (operands.empty()) throw UsageError{"no capture is given: name a file, or - for standard input"};
  if (operands.size() > 1)
    throw UsageError{fmt::format("unexpected '{}': mergecap can join several captures", operands[1])};
  forbid_overwriting(given, operands.front());
  if (given.has("packets") && given.has("messages"))
    given.find("messages")->complain("cannot go with --packets");
  return {.file = operands.front(),
          .scope = {.qp = field_of_24_bits<wire::Qpn>(given, "qp"),
                    .address = address_from(given, "address", true),
                    .max_connections =
                        number_from<std::uint32_t>(given, "max-connections", "a number above zero", 1)
                            .value_or(analysis::AnalysisOptions::kDefaultMaxConnections),
                    .trusts_bad_icrcs = given.has("trust-bad-icrc")},
          .lists_packets = given.has("packets"),
          .lists_messages = given.has("messages"),
          .is_complete = given.has("all"),
          .json = given.has("json"),
          .html = given.optional_text("html")};
}

ReplayCommand ReplayCommand::from(const Options& given, std::span<const std::string> operands) {
  const auto mebibytes = number_from<std::uint32_t>(given, "memory-limit", "a number of MiB");
  ReplayCommand replay{
      .inspect = InspectCommand::from(given, operands),
      .has_passive_memory = given.has("passive-memory"),
      .memory_bytes = mebibytes ? std::optional{std::size_t{*mebibytes} << 20U} : std::nullopt,
      .frames_file = given.optional_text("write-frames"),
      .messages_folder = given.optional_text("write-messages")};
  if (const std::optional<wire::IpAddress> destination = address_from(given, "to", false)) {
    replay.live = live_options_from(given, *destination);
    return replay;
  }
  constexpr std::array kSocketOption{OptionSpec{"socket", "", ""}};
  for (const std::span<const OptionSpec> options :
       {std::span<const OptionSpec>{kLiveOptions}, {kDeviceOptions}, {kSocketOption}})
    forbid_options(given, options, "needs --to");
  return replay;
}

}  // namespace rocemu::command
