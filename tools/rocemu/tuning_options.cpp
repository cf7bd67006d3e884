#include "tools/rocemu/tuning_options.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string.hpp>

#include "emulator/fabric/quantities.hpp"

namespace rocemu::command {
namespace {

using transport::Tuning;

/// About 67 ms. The peer can be a process on a busy machine, and firmware has a floor too.
constexpr std::uint8_t kWireAckTimeout = 14;
constexpr std::uint8_t kLastTimeoutExponent = 31;
/// Half of what a port's receive ring holds.
constexpr std::uint32_t kWireWindow = 1024;

bool has_wire(const Settings& settings) {
  return settings.has("iface") || settings.has("pci") || settings.has("vdev");
}

template <typename Value>
Value required(const Setting& setting, const std::optional<Value>& parsed, std::string_view expected) {
  if (!parsed) setting.must_be(expected);
  return *parsed;
}

/// The place of the value among the choices. The first is the default.
std::size_t choice_from(const Settings& settings, const char* name,
                        std::initializer_list<std::string_view> choices) {
  const Setting* setting = settings.find(name);
  if (setting == nullptr) return 0;
  const auto* found = std::ranges::find(choices, setting->value);
  if (found == choices.end()) setting->must_be(fmt::format("one of {}", fmt::join(choices, ", ")));
  return static_cast<std::size_t>(found - choices.begin());
}

void read_marking(const Setting& setting, fabric::SwitchSettings& queue) {
  constexpr std::string_view kForm = "MIN,MAX,SHARE with MIN up to MAX, as in 20KB,200KB,5%";
  std::vector<std::string> words;
  if (boost::split(words, setting.value, [](char c) { return c == ','; }).size() != 3) setting.must_be(kForm);
  queue.marks_from = required(setting, fabric::parse_size(words[0]), kForm);
  queue.marks_all_from = required(setting, fabric::parse_size(words[1]), kForm);
  queue.most_marked = required(setting, fabric::parse_share(words[2]), kForm);
  if (queue.marks_from > queue.marks_all_from) setting.must_be(kForm);
}

void read_dcqcn_parameter(const Setting& setting, Tuning& tuning) {
  transport::DcqcnParameters& dcqcn = tuning.dcqcn;
  const std::map<std::string_view, double*> rates{{"line-rate", &dcqcn.line_rate},
                                                  {"min-rate", &dcqcn.min_rate},
                                                  {"small-step", &dcqcn.small_step},
                                                  {"large-step", &dcqcn.large_step}};
  const std::map<std::string_view, Time*> periods{{"gain-period", &dcqcn.gain_period},
                                                  {"cut-period", &dcqcn.cut_period},
                                                  {"increase-period", &dcqcn.increase_period},
                                                  {"cnp-interval", &tuning.cnp_interval}};
  const std::size_t sign = setting.value.find('=');
  const std::string name = setting.value.substr(0, sign);
  const std::string value = sign != std::string::npos ? setting.value.substr(sign + 1) : "";
  if (rates.contains(name)) {
    *rates.at(name) = required(setting, fabric::parse_rate(value), name + "=RATE, such as 40Mb/s");
  } else if (periods.contains(name)) {
    *periods.at(name) = fabric::parse_duration(value).value_or(Time{});
    if (*periods.at(name) < std::chrono::microseconds{1}) setting.must_be(name + "=TIME, from 1us");
  } else if (name == "gain") {
    dcqcn.gain = required(setting, fabric::parse_share(value), "gain=SHARE, such as 0.4%");
  } else if (name == "recovery-steps") {
    dcqcn.recovery_steps =
        required(setting, parse_number<std::uint8_t>(value), "recovery-steps=N, up to 255");
  } else {
    setting.must_be(
        "NAME=VALUE, with one of these names: line-rate min-rate gain gain-period cut-period increase-period "
        "recovery-steps small-step large-step cnp-interval");
  }
}

}  // namespace

std::vector<std::string> rules_from(const Settings& settings) {
  std::vector<std::string> rules;
  for (const Setting& setting : settings.all("fault")) {
    try {
      rules.push_back(fabric::Rule::parse(setting.value).text);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument{setting.origin + error.what()};
    }
  }
  return rules;
}

std::optional<std::uint64_t> seed_from(const Settings& settings) {
  const Setting* seed = settings.find("seed");
  return seed != nullptr
             ? std::optional{required(*seed, parse_number<std::uint64_t>(seed->value), "a whole number")}
             : std::nullopt;
}

std::optional<fabric::SwitchSettings> switch_from(const Settings& settings) {
  const Setting* rate = settings.find("switch-rate");
  for (const char* name : {"switch-queue", "switch-ecn"}) {
    if (const Setting* setting = settings.find(name); setting != nullptr && rate == nullptr)
      setting->complain("needs --switch-rate, without which no queue builds up");
  }
  if (rate == nullptr) return std::nullopt;
  if (has_wire(settings)) rate->complain("is for the built-in switch: on a wire, use --fault rate=RATE");

  fabric::SwitchSettings queue{.rate =
                                   required(*rate, fabric::parse_rate(rate->value), "a rate such as 1Gb/s")};
  if (const Setting* size = settings.find("switch-queue")) {
    queue.queue_bytes = fabric::parse_size(size->value);
    if (!queue.queue_bytes || queue.queue_bytes > fabric::kMostHeldBytes)
      size->must_be("a size of up to 64MiB, such as 512KiB");
  }
  if (const Setting* marking = settings.find("switch-ecn")) read_marking(*marking, queue);
  return queue;
}

Tuning tuning_from(const Settings& settings) {
  Tuning tuning{
      .icrc = static_cast<transport::IcrcMode>(choice_from(settings, "icrc", {"enforce", "count", "ignore"})),
      .backs_off = choice_from(settings, "backoff", {"none", "exponential"}) != 0,
      .uses_dcqcn = choice_from(settings, "congestion-control", {"none", "dcqcn"}) != 0};
  if (has_wire(settings)) {
    tuning.min_ack_timeout = kWireAckTimeout;
    tuning.port_window = kWireWindow;
  }
  if (const Setting* floor = settings.find("min-ack-timeout")) {
    const auto exponent = parse_number<std::uint8_t>(floor->value);
    if (!exponent || *exponent > kLastTimeoutExponent) floor->must_be("an exponent from 0 to 31");
    tuning.min_ack_timeout = *exponent;
  }
  if (const std::optional<fabric::SwitchSettings> queue = switch_from(settings))
    tuning.fit_to_line(queue->rate);
  for (const Setting& setting : settings.all("dcqcn")) {
    read_dcqcn_parameter(setting, tuning);
    if (!tuning.uses_dcqcn) setting.complain("needs --congestion-control dcqcn");
  }
  return tuning;
}

}  // namespace rocemu::command
