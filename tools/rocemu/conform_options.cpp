#include "tools/rocemu/conform_options.hpp"

#include <fnmatch.h>
#include <netinet/ether.h>

#include <boost/algorithm/string/trim.hpp>

#include "emulator/conformance/live/agent_peer.hpp"
#include "emulator/fabric/quantities.hpp"
#include "emulator/os/control_client.hpp"
#include "tools/rocemu/device_specs.hpp"

namespace rocemu::command {
namespace {

using conformance::ConformanceCase;

/// The device options that concern the port. The others are for a device, and the tester has none.
constexpr auto kPortOptionNames = std::to_array<std::string_view>(
    {"iface", "driver", "pci", "vdev", "sim-port", "ip", "gateway", "vlan", "mtu", "eal", "capture"});

/// A group's name, such as "cm", stands for all its cases.
bool matches_case(const std::string& pattern, const ConformanceCase& each) {
  return fnmatch(pattern.c_str(), std::string{each.name}.c_str(), 0) == 0 ||
         each.name.starts_with(pattern + '.');
}

std::vector<ConformanceCase> cases_from(const Options& given, std::span<const std::string> operands) {
  std::vector<std::string> chosen{operands.begin(), operands.end()};
  std::vector<std::string> excepted;
  for (const Option& option : given.all("case")) chosen.push_back(option.value);
  for (const Option& option : given.all("except")) excepted.push_back(option.value);
  std::vector<ConformanceCase> cases = conformance::all_cases();
  for (const auto& patterns : {chosen, excepted}) {
    for (const std::string& pattern : patterns) {
      if (std::ranges::none_of(cases, std::bind_front(matches_case, pattern)))
        throw UsageError{fmt::format("no case is called '{}'; `rocemu conform --list` shows them", pattern)};
    }
  }
  std::erase_if(cases, [&](const ConformanceCase& each) {
    const auto names_it = [&](const std::string& pattern) { return matches_case(pattern, each); };
    return (!chosen.empty() && std::ranges::none_of(chosen, names_it)) ||
           std::ranges::any_of(excepted, names_it);
  });
  if (cases.empty()) throw UsageError{"--except leaves no case to run"};
  return cases;
}

unsigned number_up_to(const Options& given, const char* name, unsigned least, unsigned most,
                      unsigned fallback) {
  const Option* option = given.find(name);
  if (option == nullptr) return fallback;
  return option->number(fmt::format("a number from {} to {:#x}", least, most),
                        [&](unsigned value) { return value >= least && value <= most; });
}

std::vector<std::string> items_of(const Option& option) {
  std::vector<std::string> items;
  for (const std::string_view item : split(option.value, ','))
    items.push_back(boost::trim_copy(std::string{item}));
  return items;
}

conformance::PeerRegion region_from(const Options& given) {
  constexpr std::size_t kLeastMemory = 256;
  for (const char* name : {"peer-rkey", "peer-memory"}) {
    if (!given.has(name)) given.find("peer-qpn")->complain(fmt::format("needs {} too", name));
  }
  const Option& memory = *given.find("peer-memory");
  const std::vector<std::string> items = items_of(memory);
  const std::optional<std::uint64_t> address = parse_unsigned<std::uint64_t>(items.front());
  const std::uint64_t size =
      fabric::parse_count(items.back()).value_or(fabric::parse_size(items.back()).value_or(0));
  if (items.size() != 2 || !address || *address % wire::kAtomicSize != 0 || size < kLeastMemory ||
      size - 1 > ~*address)
    memory.must_be("ADDRESS,SIZE with a multiple of 8 and at least 256 bytes, as in 0x10000,64KiB");
  return {*address, size, number_up_to(given, "peer-rkey", 0, UINT32_MAX, 0)};
}

conformance::AccessFlags operations_from(const Options& given) {
  const Option* option = given.find("peer-operations");
  if (option == nullptr) return {abi::Access::kRemoteWrite};
  const std::map<std::string, abi::Access> known{{"write", abi::Access::kRemoteWrite},
                                                 {"read", abi::Access::kRemoteRead},
                                                 {"atomic", abi::Access::kRemoteAtomic}};
  conformance::AccessFlags operations;
  for (const std::string& item : items_of(*option)) {
    if (!known.contains(item)) option->must_be("some of write, read and atomic, with commas between them");
    operations.set(known.at(item));
  }
  return operations;
}

std::optional<conformance::FixedDesign> design_from(const Options& given) {
  const Option* qpn = given.find("peer-qpn");
  for (const OptionSpec& spec : kDesignOptions) {
    if (const Option* option = given.find(spec.name); option != nullptr && qpn == nullptr)
      option->complain("is for a design with no host, and needs peer-qpn");
  }
  if (qpn == nullptr) return std::nullopt;
  for (const char* name : {"agent", "agent-port"}) {
    if (const Option* option = given.find(name))
      option->complain("cannot go with peer-qpn, which is for a design with no host");
  }
  const unsigned number = number_up_to(given, "peer-qpn", 0, wire::kMask24, 0);
  const Option* mtu = given.find("peer-mtu");
  conformance::FixedDesign design{
      .qp = {.qpn = wire::Qpn{number},
             .tester_qpn = wire::Qpn{number_up_to(given, "tester-qpn", 0, wire::kMask24, number)},
             .receive_psn = wire::Psn{number_up_to(given, "peer-psn", 0, wire::kMask24, 0)},
             .mtu = mtu != nullptr ? mtu->number("256, 512, 1024, 2048 or 4096", wire::is_mtu) : 1024,
             .reads = static_cast<std::uint8_t>(number_up_to(given, "peer-reads", 1, 16, 1))},
      .region = region_from(given),
      .operations = operations_from(given)};
  if (design.qp.tester_qpn == wire::kManagementQp)
    (given.has("tester-qpn") ? given.find("tester-qpn") : qpn)
        ->complain("gives the tester QP 1, which is the connection manager's");
  if (!given.has("reset") && !given.has("sim-port"))
    qpn->complain("needs reset too, since each case starts with a fresh QP");
  return design;
}

void read_port(const Options& given, ConformCommand& conform) {
  conform.device_options = DeviceOptions::from(given);
  const bool has_own_port = conform.device_options.ports.has_wire();
  for (const OptionSpec& spec : kDeviceOptions) {
    const Option* option = given.find(spec.name);
    if (option == nullptr) continue;
    if (std::ranges::count(kPortOptionNames, spec.name) == 0)
      option->complain("is for a device, and the tester has only a port");
    if (given.has("socket")) option->complain("cannot go with --socket: give it to that daemon");
    if (!has_own_port) option->complain("needs --iface, --pci, --vdev or --sim-port here");
  }
  if (given.all("iface").size() > 1) given.all("iface")[1].complain("can be given only once here");
  if (!has_own_port) conform.socket = given.text("socket", os::socket_path_from_environment());
  if (const Option* mac = given.find("peer-mac")) {
    if (!has_own_port) mac->complain("needs --iface, --pci, --vdev or --sim-port");
    const ether_addr* parsed = ether_aton(mac->value.c_str());
    if (parsed == nullptr) mac->must_be("a MAC address, such as 02:00:00:00:00:02");
    conform.peer_mac = wire::MacAddress::from_bytes(std::as_bytes(std::span{parsed->ether_addr_octet}));
  }
}

Time patience_from(const Options& given) {
  using namespace std::chrono_literals;
  const Option* option = given.find("patience");
  if (option == nullptr) return given.has("sim-port") ? Time{100us} : Time{2s};
  const Time patience = fabric::parse_duration(option->value).value_or(Time{});
  if (patience < 1us || patience > 10min) option->must_be("a time from 1us to 600s, such as 500ms");
  return patience;
}

}  // namespace

ConformCommand ConformCommand::from(const Options& given, std::span<const std::string> operands) {
  ConformCommand conform{
      .cases = cases_from(given, operands), .only_lists = given.has("list"), .json = given.has("json")};
  if (conform.only_lists) return conform;
  const Option* peer = given.find("peer");
  if (peer == nullptr)
    throw UsageError{"name the peer, as in `rocemu conform --iface eth0 --peer 192.0.2.2`"};
  conform.peer = wire::IpAddress::parse(peer->value).value_or(wire::IpAddress{});
  if (!is_host_address(conform.peer)) peer->must_be("a host's IP address");
  read_port(given, conform);
  conform.patience = patience_from(given);
  conform.agent = given.text("agent", describe(conform.peer));
  conform.agent_port = static_cast<std::uint16_t>(
      number_up_to(given, "agent-port", 1, UINT16_MAX, conformance::kDefaultAgentPort));
  conform.design = design_from(given);
  conform.reset = given.optional_text("reset");
  conform.captures = given.text("captures", "conform-captures");
  conform.junit = given.optional_text("junit");
  conform.html = given.optional_text("html");
  return conform;
}

}  // namespace rocemu::command
