#include "tools/rocemu/tuning_options.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string.hpp>

#include "emulator/fabric/quantities.hpp"
#include "emulator/fabric/rule.hpp"

namespace rocemu::command {
namespace {

using transport::Tuning;

/// About 67 ms. The peer can be a process on a busy machine, and firmware has a floor too.
constexpr std::uint8_t kWireAckTimeout = 14;
constexpr std::uint8_t kLastTimeoutExponent = 31;
/// Half of what a port's receive ring holds.
constexpr std::uint32_t kWireWindow = 1024;

bool has_wire(const Options& given) { return given.has("iface") || given.has("pci") || given.has("vdev"); }

template <typename Value>
Value required(const Option& option, const std::optional<Value>& parsed, std::string_view expected) {
  if (!parsed) option.must_be(expected);
  return *parsed;
}

/// Returns the index of the value among the choices. The first choice is the default.
std::size_t choice_from(const Options& given, const char* name,
                        std::initializer_list<std::string_view> choices) {
  const Option* option = given.find(name);
  if (option == nullptr) return 0;
  const auto* found = std::ranges::find(choices, option->value);
  if (found == choices.end()) option->must_be(fmt::format("one of {}", fmt::join(choices, ", ")));
  return static_cast<std::size_t>(found - choices.begin());
}

void read_marking(const Option& option, fabric::SwitchSettings& queue) {
  constexpr std::string_view kForm = "MIN,MAX,SHARE with MIN up to MAX, as in 20KB,200KB,5%";
  std::vector<std::string> words;
  if (boost::split(words, option.value, [](char c) { return c == ','; }).size() != 3) option.must_be(kForm);
  queue.marks_from = required(option, fabric::parse_size(words[0]), kForm);
  queue.marks_all_from = required(option, fabric::parse_size(words[1]), kForm);
  queue.most_marked = required(option, fabric::parse_share(words[2]), kForm);
  if (queue.marks_from > queue.marks_all_from) option.must_be(kForm);
}

void read_dcqcn_parameter(const Option& option, Tuning& tuning) {
  transport::DcqcnParameters& dcqcn = tuning.dcqcn;
  const std::map<std::string_view, double*> rates{{"line-rate", &dcqcn.line_rate},
                                                  {"min-rate", &dcqcn.min_rate},
                                                  {"small-step", &dcqcn.small_step},
                                                  {"large-step", &dcqcn.large_step}};
  const std::map<std::string_view, Time*> periods{{"gain-period", &dcqcn.gain_period},
                                                  {"cut-period", &dcqcn.cut_period},
                                                  {"increase-period", &dcqcn.increase_period},
                                                  {"cnp-interval", &tuning.cnp_interval}};
  const std::size_t sign = option.value.find('=');
  const std::string name = option.value.substr(0, sign);
  const std::string value = sign != std::string::npos ? option.value.substr(sign + 1) : "";
  if (rates.contains(name)) {
    *rates.at(name) = required(option, fabric::parse_rate(value), name + "=RATE, such as 40Mb/s");
  } else if (periods.contains(name)) {
    *periods.at(name) = fabric::parse_duration(value).value_or(Time{});
    if (*periods.at(name) < std::chrono::microseconds{1}) option.must_be(name + "=TIME, from 1us");
  } else if (name == "gain") {
    dcqcn.gain = required(option, fabric::parse_share(value), "gain=SHARE, such as 0.4%");
  } else if (name == "recovery-steps") {
    dcqcn.recovery_steps =
        required(option, parse_unsigned<std::uint8_t>(value), "recovery-steps=N, up to 255");
  } else {
    option.must_be(
        "NAME=VALUE, with one of these names: line-rate min-rate gain gain-period cut-period increase-period "
        "recovery-steps small-step large-step cnp-interval");
  }
}

}  // namespace

std::vector<std::string> rules_from(const Options& given) {
  std::vector<std::string> rules;
  for (const Option& option : given.all("fault")) {
    try {
      rules.push_back(fabric::FaultRule::parse(option.value).text);
    } catch (const std::invalid_argument& error) {
      throw UsageError{option.origin + error.what()};
    }
  }
  return rules;
}

std::optional<std::uint64_t> seed_from(const Options& given) {
  const Option* seed = given.find("seed");
  return seed != nullptr
             ? std::optional{required(*seed, parse_unsigned<std::uint64_t>(seed->value), "a whole number")}
             : std::nullopt;
}

std::optional<fabric::SwitchSettings> switch_from(const Options& given) {
  const Option* rate = given.find("switch-rate");
  for (const char* name : {"switch-queue", "switch-ecn"}) {
    if (const Option* option = given.find(name); option != nullptr && rate == nullptr)
      option->complain("needs --switch-rate, without which no queue builds up");
  }
  if (rate == nullptr) return std::nullopt;
  if (has_wire(given) || given.has("sim-port"))
    rate->complain("is for the built-in switch: on a wire, use --fault rate=RATE");

  fabric::SwitchSettings queue{.rate =
                                   required(*rate, fabric::parse_rate(rate->value), "a rate such as 1Gb/s")};
  if (const Option* size = given.find("switch-queue")) {
    queue.queue_bytes = fabric::parse_size(size->value);
    if (!queue.queue_bytes || queue.queue_bytes > fabric::kMostHeldBytes)
      size->must_be("a size of up to 64MiB, such as 512KiB");
  }
  if (const Option* marking = given.find("switch-ecn")) read_marking(*marking, queue);
  return queue;
}

Tuning tuning_from(const Options& given) {
  Tuning tuning{
      .icrc = static_cast<transport::IcrcMode>(choice_from(given, "icrc", {"enforce", "count", "ignore"})),
      .backs_off = choice_from(given, "backoff", {"none", "exponential"}) != 0,
      .recovery = static_cast<transport::Recovery>(choice_from(given, "recovery", {"classic", "adaptive"})),
      .uses_dcqcn = choice_from(given, "congestion-control", {"none", "dcqcn"}) != 0};
  if (has_wire(given)) {
    tuning.min_ack_timeout = kWireAckTimeout;
    tuning.port_window = kWireWindow;
  }
  if (const Option* floor = given.find("min-ack-timeout")) {
    const auto exponent = parse_unsigned<std::uint8_t>(floor->value);
    if (!exponent || *exponent > kLastTimeoutExponent) floor->must_be("an exponent from 0 to 31");
    tuning.min_ack_timeout = *exponent;
  }
  if (const std::optional<fabric::SwitchSettings> queue = switch_from(given)) tuning.fit_to_line(queue->rate);
  for (const Option& option : given.all("dcqcn")) {
    read_dcqcn_parameter(option, tuning);
    if (!tuning.uses_dcqcn) option.complain("needs --congestion-control dcqcn");
  }
  return tuning;
}

}  // namespace rocemu::command
