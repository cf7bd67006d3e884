#include "tools/rocemu/capture_options.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <limits>

#include "emulator/os/control_client.hpp"

namespace rocemu::command {
namespace {

constexpr double kLeastSpeed = 1e-6;

template <std::unsigned_integral T>
std::optional<T> number_from(const Settings& settings, std::string_view name, std::string_view what,
                             T least = 0, T most = std::numeric_limits<T>::max()) {
  const Setting* setting = settings.find(name);
  if (setting == nullptr) return std::nullopt;
  const std::optional<T> number = parse_number<T>(setting->value);
  if (!number || *number < least || *number > most) setting->must_be(what);
  return number;
}

template <typename T>
std::optional<T> field_of_24_bits(const Settings& settings, std::string_view name) {
  const auto number = number_from<std::uint32_t>(settings, name, "a number up to 0xffffff", 0, wire::kMask24);
  return number ? std::optional{T{*number}} : std::nullopt;
}

std::optional<wire::IpAddress> address_from(const Settings& settings, std::string_view name,
                                            bool may_be_lid) {
  constexpr std::string_view kLidMark = "lid:";
  const Setting* setting = settings.find(name);
  if (setting == nullptr) return std::nullopt;
  if (may_be_lid && setting->value.starts_with(kLidMark)) {
    if (const auto lid = parse_number<std::uint16_t>(setting->value.substr(kLidMark.size())))
      return capture::address_of_lid(*lid);
  }
  const std::optional<wire::IpAddress> address = wire::IpAddress::parse(setting->value);
  if (!address) setting->must_be(may_be_lid ? "an IP address, a GID or lid:NUMBER" : "an IP address");
  return address;
}

template <std::unsigned_integral T>
std::map<std::optional<T>, T> replacements_from(const Settings& settings, std::string_view name) {
  std::map<std::optional<T>, T> replacements;
  for (const Setting& setting : settings.all(name)) {
    const std::size_t sign = setting.value.find('=');
    const bool has_old = sign != std::string::npos;
    const std::optional<T> old = has_old ? parse_number<T>(setting.value.substr(0, sign)) : std::nullopt;
    const std::optional<T> replacement = parse_number<T>(setting.value.substr(has_old ? sign + 1 : 0));
    if (!replacement || has_old != old.has_value())
      setting.must_be(fmt::format("NEW or OLD=NEW, with numbers of {} bits", 8 * sizeof(T)));
    if (!replacements.emplace(old, *replacement).second)
      setting.complain(fmt::format("{} replaces the same again", setting.value));
  }
  return replacements;
}

std::optional<double> speed_from(const Settings& settings) {
  const Setting* setting = settings.find("speed");
  if (setting == nullptr) return 1;
  if (setting->value == "max") return std::nullopt;
  char* end = nullptr;
  const double speed = std::strtod(setting->value.c_str(), &end);
  if (*end != '\0' || !std::isfinite(speed) || speed < kLeastSpeed)
    setting->must_be("a number above zero, or max");
  return speed;
}

void refuse_any(const Settings& settings, std::span<const OptionSpec> options, std::string_view complaint) {
  for (const OptionSpec& option : options) {
    if (const Setting* setting = settings.find(option.name)) setting->complain(complaint);
  }
}

LiveOptions live_options_from(const Settings& settings, const wire::IpAddress& destination) {
  refuse_any(settings, kReplayOptions,
             "cannot go with --to, where the live QP takes the place of our state machines");
  const std::optional<wire::Qpn> qp = field_of_24_bits<wire::Qpn>(settings, "to-qp");
  if (!qp) throw std::invalid_argument{"--to needs --to-qp, the number of the live QP"};
  LiveOptions options{
      .target = {.destination = destination,
                 .source = address_from(settings, "from", false).value_or(wire::IpAddress{}),
                 .sender = address_from(settings, "sender", true),
                 .rewrites = {.destination_qp = *qp,
                              .first_psn = field_of_24_bits<wire::Psn>(settings, "psn"),
                              .source_qp = field_of_24_bits<wire::Qpn>(settings, "from-qp"),
                              .qkey = number_from<std::uint32_t>(settings, "qkey", "a number of 32 bits"),
                              .rkeys = replacements_from<std::uint32_t>(settings, "rkey"),
                              .addresses = replacements_from<std::uint64_t>(settings, "va")},
                 .speed = speed_from(settings)},
      .socket = settings.text("socket"),
      .device_options = DeviceOptions::from(settings)};
  if (!options.socket && options.device_options.ports.has_wire()) return options;
  refuse_any(settings, kDeviceOptions,
             options.socket ? "cannot go with --socket: give it to that daemon"
                            : "needs --iface, --pci or --vdev here");
  options.socket = options.socket.value_or(os::socket_path_from_environment());
  return options;
}

/// An output is emptied as it is opened.
void refuse_overwriting(const Settings& settings, const std::string& input) {
  for (const char* name : {"html", "write-frames", "capture"}) {
    const Setting* setting = settings.find(name);
    std::error_code error;
    if (setting != nullptr &&
        std::filesystem::equivalent(setting->value, input == "-" ? "/dev/stdin" : input, error))
      setting->complain("would overwrite the capture");
  }
}

}  // namespace

InspectCommand InspectCommand::from(const Settings& settings, std::span<const std::string> operands) {
  if (operands.empty())
    throw std::invalid_argument{"no capture is given: name a file, or - for standard input"};
  if (operands.size() > 1)
    throw std::invalid_argument{
        fmt::format("unexpected '{}': mergecap can join several captures", operands[1])};
  refuse_overwriting(settings, operands.front());
  if (settings.has("packets") && settings.has("messages"))
    settings.find("messages")->complain("cannot go with --packets");
  return {.file = operands.front(),
          .scope = {.qp = field_of_24_bits<wire::Qpn>(settings, "qp"),
                    .address = address_from(settings, "address", true),
                    .max_connections =
                        number_from<std::uint32_t>(settings, "max-connections", "a number above zero", 1)
                            .value_or(analysis::AnalysisOptions::kDefaultMaxConnections),
                    .trusts_bad_icrcs = settings.has("trust-bad-icrc")},
          .lists_packets = settings.has("packets"),
          .lists_messages = settings.has("messages"),
          .is_complete = settings.has("all"),
          .json = settings.has("json"),
          .html = settings.text("html")};
}

ReplayCommand ReplayCommand::from(const Settings& settings, std::span<const std::string> operands) {
  const auto mebibytes = number_from<std::uint32_t>(settings, "memory-limit", "a number of MiB");
  ReplayCommand replay{
      .inspect = InspectCommand::from(settings, operands),
      .has_passive_memory = settings.has("passive-memory"),
      .memory_bytes = mebibytes ? std::optional{std::size_t{*mebibytes} << 20U} : std::nullopt,
      .frames_file = settings.text("write-frames"),
      .messages_folder = settings.text("write-messages")};
  if (const std::optional<wire::IpAddress> destination = address_from(settings, "to", false)) {
    replay.live = live_options_from(settings, *destination);
    return replay;
  }
  constexpr std::array kSocketOption{OptionSpec{"socket", "", ""}};
  for (const std::span<const OptionSpec> options :
       {std::span<const OptionSpec>{kLiveOptions}, {kDeviceOptions}, {kSocketOption}})
    refuse_any(settings, options, "needs --to");
  return replay;
}

}  // namespace rocemu::command
