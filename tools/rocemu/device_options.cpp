#include "tools/rocemu/device_options.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/auxv.h>

#include <boost/algorithm/string.hpp>
#include <boost/program_options/parsers.hpp>

#include "wire/transport_headers.hpp"

namespace rocemu::command {
namespace {

constexpr unsigned kLastVlan = 4094;
/// Two slots mirror the first address, and one goes to the link-local address.
constexpr std::size_t kMostAddresses = abi::kGidTableSize - 3;

bool is_host_address(const wire::IpAddress& address) {
  return !address.is_multicast() &&
         std::ranges::any_of(address.bytes(), [](std::byte byte) { return byte != std::byte{}; });
}

void check_kind_of_port(const Settings& settings) {
  const Setting* chosen = nullptr;
  for (const char* name : {"devices", "iface", "pci", "vdev"}) {
    const Setting* setting = settings.find(name);
    if (setting != nullptr && chosen != nullptr)
      setting->complain(fmt::format("cannot go with --{}: a daemon has one kind of port", chosen->name));
    if (setting != nullptr) chosen = setting;
  }
  const Setting* ip = settings.find("ip");
  const bool is_on_switch = chosen == nullptr || chosen->name == "devices";
  if (ip != nullptr && is_on_switch)
    ip->complain("needs --iface, --pci or --vdev: the switch has fixed addresses");
  if (ip != nullptr && settings.all("iface").size() > 1) ip->complain("goes with one --iface only");
  if (ip != nullptr) return;
  if (!is_on_switch && chosen->name != "iface") chosen->complain("needs an address, as in --ip 192.0.2.1/24");
  for (const char* name : {"gateway", "vlan"}) {
    if (const Setting* setting = settings.find(name))
      setting->complain("needs --ip: without it, set this up in the kernel and name that interface");
  }
}

std::vector<std::string> interfaces_from(const Settings& settings) {
  std::vector<std::string> names;
  for (const Setting& setting : settings.all("iface")) {
    if (std::ranges::find(names, setting.value) != names.end())
      setting.complain(setting.value + " is given twice");
    if (names.size() == abi::kMaxDevices)
      setting.complain(fmt::format("can be given at most {} times", abi::kMaxDevices));
    names.push_back(setting.value);
  }
  return names;
}

bool uses_xdp_from(const Settings& settings) {
  const Setting* driver = settings.find("driver");
  if (driver == nullptr) return false;
  if (driver->value != "af_packet" && driver->value != "af_xdp") driver->must_be("af_packet or af_xdp");
  if (settings.find("iface") == nullptr) driver->complain("goes with --iface only");
  if (driver->value == "af_xdp" && settings.find("ip") != nullptr)
    driver->complain("af_xdp leaves ARP to the kernel, so it cannot go with --ip");
  return driver->value == "af_xdp";
}

std::vector<wire::IpPrefix> addresses_from(const Settings& settings) {
  std::vector<wire::IpPrefix> prefixes;
  for (const Setting& setting : settings.all("ip")) {
    const std::optional<wire::IpPrefix> prefix = wire::IpPrefix::parse(setting.value);
    if (!prefix || !is_host_address(prefix->address))
      setting.must_be("a host's address with its prefix, such as 192.0.2.1/24");
    if (prefixes.size() == kMostAddresses)
      setting.complain(fmt::format("can be given at most {} times", kMostAddresses));
    prefixes.push_back(*prefix);
  }
  return prefixes;
}

std::vector<wire::IpAddress> gateways_from(const Settings& settings, const std::vector<wire::IpPrefix>& own) {
  std::vector<wire::IpAddress> gateways;
  for (const Setting& setting : settings.all("gateway")) {
    const std::optional<wire::IpAddress> gateway = wire::IpAddress::parse(setting.value);
    if (!gateway || !is_host_address(*gateway)) setting.must_be("an IP address");
    const auto leads_to_it = [&](const wire::IpPrefix& prefix) {
      return prefix.contains(*gateway) || (gateway->is_link_local() && !prefix.address.is_v4());
    };
    if (std::ranges::none_of(own, leads_to_it))
      setting.complain(setting.value + " is in the subnet of no --ip");
    if (std::ranges::count(gateways, gateway->is_v4(), &wire::IpAddress::is_v4) != 0)
      setting.complain("can be given once for each IP version");
    gateways.push_back(*gateway);
  }
  return gateways;
}

unsigned ports_per_device_from(const Settings& settings, const dpdk::PortSettings& options) {
  const Setting* setting = settings.find("ports");
  if (setting == nullptr) return 1;
  const unsigned ports =
      setting->number("1 or 2", [](unsigned count) { return count >= 1 && count <= abi::kMaxPorts; });
  if (ports > 1 && (options.pci || options.vdev)) setting->complain("goes with the switch or with --iface");
  if (options.interfaces.size() % ports != 0) setting->complain("needs an --iface for each port");
  if (!options.has_wire() && options.devices * ports > abi::kMaxDevices)
    setting->complain(fmt::format("gives more than the {} ports that the switch has", abi::kMaxDevices));
  return ports;
}

std::vector<std::uint16_t> pkeys_from(const Settings& settings) {
  constexpr std::size_t kBuiltIn = 2;
  std::vector<std::uint16_t> pkeys;
  for (const Setting& setting : settings.all("pkey")) {
    if (pkeys.size() + kBuiltIn == abi::kMaxPkeys)
      setting.complain(fmt::format("can be given at most {} times", pkeys.size()));
    const auto names_partition = [](unsigned pkey) {
      return pkey <= UINT16_MAX && (pkey | wire::kFullMemberBit) != wire::kFullMemberBit;
    };
    pkeys.push_back(static_cast<std::uint16_t>(
        setting.number("a partition from 1 to 0x7fff, plus 0x8000 for full membership", names_partition)));
  }
  return pkeys;
}

std::vector<unsigned> cpus_from(const Settings& settings) {
  const Setting* setting = settings.find("cpus");
  if (setting == nullptr) return {};
  std::vector<unsigned> cpus;
  std::vector<std::string> words;
  for (const std::string& word : boost::split(words, setting->value, [](char c) { return c == ','; })) {
    const std::size_t dash = word.find('-');
    const unsigned first = parse_number<unsigned>(word.substr(0, dash)).value_or(CPU_SETSIZE);
    const unsigned last = dash == std::string::npos
                              ? first
                              : parse_number<unsigned>(word.substr(dash + 1)).value_or(CPU_SETSIZE);
    if (first > last || last >= CPU_SETSIZE) setting->must_be("numbers of CPUs, as in 2,3 or 2-5");
    for (unsigned cpu = first; cpu <= last; ++cpu) cpus.push_back(cpu);
  }
  if (cpus.size() > 1 && !settings.is_on("threads"))
    setting->complain("takes one CPU, unless there are --threads");
  return cpus;
}

abi::Limits limits_from(const Settings& settings) {
  using abi::Limits;
  constexpr Limits kMost;
  Limits limits;
  for (const Setting& setting : settings.all("limit")) {
    const std::size_t sign = setting.value.find('=');
    const auto* limit =
        std::ranges::find(abi::kNamedLimits, setting.value.substr(0, sign), &abi::NamedLimit::name);
    if (limit == abi::kNamedLimits.end() || sign == std::string::npos) {
      std::string names;
      for (const abi::NamedLimit& each : abi::kNamedLimits) names += fmt::format(" {}", each.name);
      setting.must_be("NAME=N, with one of these names:" + names);
    }
    const bool may_be_none = limit->value != &Limits::max_sge && limit->value != &Limits::max_srq_sge &&
                             limit->value != &Limits::max_events;
    const std::uint64_t least = may_be_none ? 0 : 1;
    const std::optional<std::uint64_t> value = parse_number<std::uint64_t>(setting.value.substr(sign + 1));
    if (!value || *value < least || *value > kMost.*limit->value)
      setting.must_be(fmt::format("{}=N, with N from {} to {}", limit->name, least, kMost.*limit->value));
    limits.*limit->value = *value;
  }
  return limits;
}

dpdk::PortSettings port_settings_from(const Settings& settings) {
  check_kind_of_port(settings);
  dpdk::PortSettings options{.interfaces = interfaces_from(settings),
                             .uses_xdp = uses_xdp_from(settings),
                             .pci = settings.text("pci"),
                             .vdev = settings.text("vdev"),
                             .addresses = addresses_from(settings)};
  options.gateways = gateways_from(settings, options.addresses);
  if (const Setting* devices = settings.find("devices")) {
    options.devices = devices->number(fmt::format("from 1 to {}", abi::kMaxDevices),
                                      [](unsigned count) { return count >= 1 && count <= abi::kMaxDevices; });
  }
  options.ports_per_device = ports_per_device_from(settings, options);
  if (const Setting* mtu = settings.find("mtu"))
    options.mtu = mtu->number("256, 512, 1024, 2048 or 4096", wire::is_mtu);
  if (const Setting* vlan = settings.find("vlan")) {
    const unsigned id = vlan->number(fmt::format("from 1 to {}", kLastVlan),
                                     [](unsigned given) { return given >= 1 && given <= kLastVlan; });
    options.vlan = {.id = static_cast<std::uint16_t>(id)};
  }
  for (const Setting& setting : settings.all("eal")) {
    if (getauxval(AT_SECURE) != 0)
      setting.complain("can load any library, so a program with file capabilities refuses it");
    std::ranges::move(boost::program_options::split_unix(setting.value),
                      std::back_inserter(options.eal_arguments));
  }
  return options;
}

daemon::Daemon::Settings daemon_settings_from(const Settings& settings, unsigned ports_per_device) {
  return {.control = {.maps_private = settings.is_on("map-private")},
          .devices = {.ports_per_device = ports_per_device,
                      .more_pkeys = pkeys_from(settings),
                      .limits = limits_from(settings),
                      .rules = rules_from(settings),
                      .seed = seed_from(settings),
                      .switch_queue = switch_from(settings),
                      .tuning = tuning_from(settings)},
          .engine = {{cpus_from(settings), settings.is_on("poll")}, settings.is_on("threads")},
          .capture = settings.text("capture")};
}

}  // namespace

DeviceOptions DeviceOptions::from(const Settings& settings) {
  DeviceOptions options{.ports = port_settings_from(settings)};
  options.daemon = daemon_settings_from(settings, options.ports.ports_per_device);
  for (const OptionSpec& spec : kDeviceOptions) {
    for (const Setting& setting : settings.all(spec.name)) {
      if (spec.value_name != nullptr)
        options.arguments.push_back("--" + setting.name + '=' + setting.value);
      else if (settings.is_on(spec.name))
        options.arguments.push_back("--" + setting.name);
    }
  }
  return options;
}

}  // namespace rocemu::command
