#include "tools/rocemu/device_options.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/auxv.h>

#include <boost/algorithm/string.hpp>
#include <boost/program_options/parsers.hpp>

#include "tools/rocemu/device_specs.hpp"
#include "tools/rocemu/tuning_options.hpp"
#include "wire/transport_headers.hpp"

namespace rocemu::command {
namespace {

constexpr unsigned kLastVlan = 4094;
using daemon::kMostAddresses;

void check_kind_of_port(const Options& given) {
  const Option* chosen = nullptr;
  for (const char* name : {"devices", "nodes", "iface", "pci", "vdev", "sim-port"}) {
    const Option* option = given.find(name);
    if (option != nullptr && chosen != nullptr)
      option->complain(fmt::format("cannot go with --{}: a daemon has one kind of port", chosen->name));
    if (option != nullptr) chosen = option;
  }
  const Option* ip = given.find("ip");
  const bool is_on_switch = chosen == nullptr || chosen->name == "devices" || chosen->name == "nodes";
  if (ip != nullptr && is_on_switch)
    ip->complain("needs --iface, --pci, --vdev or --sim-port: on the switch, use --device ip=ADDRESS");
  if (ip != nullptr && given.all("iface").size() > 1) ip->complain("goes with one --iface only");
  if (const Option* threads = given.find("threads"); given.is_on("threads") && given.has("sim-port"))
    threads->complain("cannot go with --sim-port, whose one device moves in the simulator's steps");
  if (ip != nullptr) return;
  if (!is_on_switch && chosen->name != "iface" && chosen->name != "sim-port")
    chosen->complain("needs an address, as in --ip 192.0.2.1/24");
  for (const char* name : {"gateway", "vlan"}) {
    if (const Option* option = given.find(name))
      option->complain("needs --ip: without it, set this up in the kernel and name that interface");
  }
}

std::vector<std::string> interfaces_from(const Options& given) {
  std::vector<std::string> names;
  for (const Option& option : given.all("iface")) {
    if (std::ranges::find(names, option.value) != names.end())
      option.complain(option.value + " is given twice");
    if (names.size() == abi::kMaxDevices)
      option.complain(fmt::format("can be given at most {} times", abi::kMaxDevices));
    names.push_back(option.value);
  }
  return names;
}

bool uses_xdp_from(const Options& given) {
  const Option* driver = given.find("driver");
  if (driver == nullptr) return false;
  if (driver->value != "af_packet" && driver->value != "af_xdp") driver->must_be("af_packet or af_xdp");
  if (given.find("iface") == nullptr) driver->complain("goes with --iface only");
  if (driver->value == "af_xdp" && given.find("ip") != nullptr)
    driver->complain("af_xdp leaves ARP to the kernel, so it cannot go with --ip");
  return driver->value == "af_xdp";
}

std::vector<wire::IpPrefix> addresses_from(const Options& given) {
  std::vector<wire::IpPrefix> prefixes;
  for (const Option& option : given.all("ip")) {
    const std::optional<wire::IpPrefix> prefix = wire::IpPrefix::parse(option.value);
    if (!prefix || !is_host_address(prefix->address))
      option.must_be("a host's address with its prefix, such as 192.0.2.1/24");
    if (prefixes.size() == kMostAddresses)
      option.complain(fmt::format("can be given at most {} times", kMostAddresses));
    prefixes.push_back(*prefix);
  }
  if (prefixes.empty() && given.has("sim-port"))
    prefixes.push_back({wire::IpAddress::from_halves(0, 0xFFFF'C000'0201), 24});
  return prefixes;
}

std::vector<wire::IpAddress> gateways_from(const Options& given, const std::vector<wire::IpPrefix>& own) {
  std::vector<wire::IpAddress> gateways;
  for (const Option& option : given.all("gateway")) {
    const std::optional<wire::IpAddress> gateway = wire::IpAddress::parse(option.value);
    if (!gateway || !is_host_address(*gateway)) option.must_be("an IP address");
    const auto leads_to_it = [&](const wire::IpPrefix& prefix) {
      return prefix.contains(*gateway) || (gateway->is_link_local() && !prefix.address.is_v4());
    };
    if (std::ranges::none_of(own, leads_to_it))
      option.complain(option.value + " is in the subnet of no --ip");
    if (std::ranges::count(gateways, gateway->is_v4(), &wire::IpAddress::is_v4) != 0)
      option.complain("can be given once for each IP version");
    gateways.push_back(*gateway);
  }
  return gateways;
}

unsigned ports_per_device_from(const Options& given, const dpdk::ProviderSettings& options) {
  const Option* option = given.find("ports");
  if (option == nullptr) return 1;
  const unsigned ports =
      option->number("1 or 2", [](unsigned count) { return count >= 1 && count <= abi::kMaxPorts; });
  if (ports > 1 && (options.pci || options.vdev || options.simulator))
    option->complain("goes with the switch or with --iface");
  if (options.interfaces.size() % ports != 0) option->complain("needs an --iface for each port");
  if (ports > 1 && given.has("nodes"))
    option->complain("cannot go with --nodes: give a node a second --device");
  return ports;
}

std::vector<std::uint16_t> pkeys_from(const Options& given) {
  constexpr std::size_t kBuiltIn = 2;
  std::vector<std::uint16_t> pkeys;
  for (const Option& option : given.all("pkey")) {
    if (pkeys.size() + kBuiltIn == abi::kMaxPkeys)
      option.complain(fmt::format("can be given at most {} times", pkeys.size()));
    const auto names_partition = [](unsigned pkey) {
      return pkey <= UINT16_MAX && (pkey | wire::kFullMemberBit) != wire::kFullMemberBit;
    };
    pkeys.push_back(static_cast<std::uint16_t>(
        option.number("a partition from 1 to 0x7fff, plus 0x8000 for full membership", names_partition)));
  }
  return pkeys;
}

std::vector<unsigned> cpus_from(const Options& given) {
  const Option* option = given.find("cpus");
  if (option == nullptr) return {};
  std::vector<unsigned> cpus;
  std::vector<std::string> words;
  for (const std::string& word : boost::split(words, option->value, [](char c) { return c == ','; })) {
    const std::size_t dash = word.find('-');
    const unsigned first = parse_unsigned<unsigned>(word.substr(0, dash)).value_or(CPU_SETSIZE);
    const unsigned last = dash == std::string::npos
                              ? first
                              : parse_unsigned<unsigned>(word.substr(dash + 1)).value_or(CPU_SETSIZE);
    if (first > last || last >= CPU_SETSIZE) option->must_be("numbers of CPUs, as in 2,3 or 2-5");
    for (unsigned cpu = first; cpu <= last; ++cpu) cpus.push_back(cpu);
  }
  if (cpus.size() > 1 && !given.is_on("threads"))
    option->complain("takes one CPU, unless there are --threads");
  return cpus;
}

abi::Limits limits_from(const Options& given) {
  using abi::Limits;
  constexpr Limits kMost;
  Limits limits;
  for (const Option& option : given.all("limit")) {
    const std::size_t sign = option.value.find('=');
    const auto* limit =
        std::ranges::find(abi::kNamedLimits, option.value.substr(0, sign), &abi::NamedLimit::name);
    if (limit == abi::kNamedLimits.end() || sign == std::string::npos) {
      std::string names;
      for (const abi::NamedLimit& each : abi::kNamedLimits) names += fmt::format(" {}", each.name);
      option.must_be("NAME=N, with one of these names:" + names);
    }
    const bool may_be_none = limit->value != &Limits::max_sge && limit->value != &Limits::max_srq_sge &&
                             limit->value != &Limits::max_events;
    const std::uint64_t least = may_be_none ? 0 : 1;
    const std::optional<std::uint64_t> value = parse_unsigned<std::uint64_t>(option.value.substr(sign + 1));
    if (!value || *value < least || *value > kMost.*limit->value)
      option.must_be(fmt::format("{}=N, with N from {} to {}", limit->name, least, kMost.*limit->value));
    limits.*limit->value = *value;
  }
  return limits;
}

dpdk::ProviderSettings port_settings_from(const Options& given) {
  check_kind_of_port(given);
  dpdk::ProviderSettings options{.interfaces = interfaces_from(given),
                                 .uses_xdp = uses_xdp_from(given),
                                 .pci = given.optional_text("pci"),
                                 .vdev = given.optional_text("vdev"),
                                 .simulator = given.optional_text("sim-port"),
                                 .addresses = addresses_from(given)};
  options.gateways = gateways_from(given, options.addresses);
  options.ports_per_device = ports_per_device_from(given, options);
  options.devices = device_specs_from(given, options);
  if (const Option* ports = given.find("ports");
      ports != nullptr && options.devices.size() * options.ports_per_device > abi::kMaxDevices)
    ports->complain(fmt::format("gives more than the {} ports that the switch has", abi::kMaxDevices));
  options.switch_queue = switch_from(given);
  if (const Option* mtu = given.find("mtu"))
    options.mtu = mtu->number("256, 512, 1024, 2048 or 4096", wire::is_mtu);
  if (const Option* vlan = given.find("vlan")) {
    const unsigned id = vlan->number(fmt::format("from 1 to {}", kLastVlan),
                                     [](unsigned number) { return number >= 1 && number <= kLastVlan; });
    options.vlan = {.id = static_cast<std::uint16_t>(id)};
  }
  for (const Option& option : given.all("eal")) {
    if (getauxval(AT_SECURE) != 0)
      option.complain("can load any library, so a program with file capabilities refuses it");
    std::ranges::move(boost::program_options::split_unix(option.value),
                      std::back_inserter(options.eal_arguments));
  }
  return options;
}

daemon::Daemon::Settings daemon_settings_from(const Options& given, const dpdk::ProviderSettings& ports) {
  return {.control = {.maps_private = given.is_on("map-private")},
          .devices = {.specs = ports.devices,
                      .ports_per_device = ports.ports_per_device,
                      .more_pkeys = pkeys_from(given),
                      .limits = limits_from(given),
                      .rules = rules_from(given),
                      .seed = seed_from(given),
                      .tuning = tuning_from(given)},
          .engine = {{cpus_from(given), given.is_on("poll")}, given.is_on("threads")},
          .has_cluster = given.has("nodes"),
          .capture = given.optional_text("capture")};
}

}  // namespace

DeviceOptions DeviceOptions::from(const Options& given) {
  DeviceOptions options{.ports = port_settings_from(given)};
  options.daemon = daemon_settings_from(given, options.ports);
  for (const OptionSpec& spec : kDeviceOptions) {
    for (const Option& option : given.all(spec.name)) {
      if (spec.value_name != nullptr)
        options.arguments.push_back("--" + option.name + '=' + option.value);
      else if (given.is_on(spec.name))
        options.arguments.push_back("--" + option.name);
    }
  }
  return options;
}

}  // namespace rocemu::command
