#include "emulator/conformance/live/agent_peer.hpp"

#include <boost/algorithm/hex.hpp>

#include "emulator/capture/report/markup.hpp"
#include "emulator/conformance/verdict.hpp"

namespace rocemu::conformance {
namespace {

constexpr int kAgentProtocolVersion = 1;

std::string hex_of(Bytes bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

}  // namespace

template <typename Number>
Number AgentPeer::number_in(const Json& answer, const char* field) const {
  const Json value = answer.value(field, Json{});
  if (value.is_number_unsigned()
          ? std::in_range<Number>(value.get<std::uint64_t>())
          : value.is_number_integer() && std::in_range<Number>(value.get<std::int64_t>()))
    return value.get<Number>();
  connection_.complain(fmt::format("has answered without a fitting number in `{}`", field));
}

Payload AgentPeer::bytes_in(const Json& answer, const char* field) const try {
  const std::string bytes = boost::algorithm::unhex(answer.value(field, std::string{}));
  const Bytes view = std::as_bytes(std::span{bytes});
  return {view.begin(), view.end()};
} catch (const std::exception&) {
  connection_.complain(fmt::format("has answered without pairs of hexadecimal digits in `{}`", field));
}

Json AgentPeer::call_or_give_up(const Json& request) try {
  return connection_.call(request);
} catch (const CaseFailure& failure) {
  connection_.complain("has " + failure.seen);
} catch (const CaseSkip& skip) {
  connection_.complain(fmt::format("cannot serve, since {}", skip.what()));
}

AgentPeer::AgentPeer(AgentConnection connection, const wire::Route& route)
    : connection_{std::move(connection)} {
  const Json answer = call_or_give_up({{"op", "hello"},
                                       {"version", kAgentProtocolVersion},
                                       {"address", describe(route.destination)},
                                       {"tester", describe(route.source)}});
  const Json name = answer.value("name", Json{});
  traits_ = {
      .name = report::printable(name.is_string() ? name.get<std::string>().substr(0, 100) : ""),
      .reads = number_in<std::uint8_t>(answer, "reads"),
      .operations = AccessFlags::from_bits(number_in<std::uint32_t>(answer, "access")) & kRemoteAccess};
  const Json mtus = answer.value("mtus", Json::array());
  for (std::uint32_t mtu = wire::kMinMtu; mtu <= wire::kMaxMtu; mtu *= 2) {
    if (std::ranges::count(mtus, Json(mtu)) > 0) traits_.mtus.push_back(mtu);
  }
  if (traits_.mtus.empty()) connection_.complain("has named no MTU from 256 to 4096 in `mtus`");
}

PeerRegion AgentPeer::reset() {
  const Json answer = call_or_give_up({{"op", "reset"}});
  return {number_in<std::uint64_t>(answer, "address"), number_in<std::uint32_t>(answer, "size"),
          number_in<std::uint32_t>(answer, "rkey")};
}

PeerQp AgentPeer::create_qp(const PeerQpSettings& settings, PeerQp proposal) {
  const Json answer =
      connection_.call({{"op", "qp"},
                        {"type", settings.type},
                        {"state", settings.state},
                        {"remote_qpn", proposal.tester_qpn},
                        {"receive_psn", proposal.receive_psn.raw()},
                        {"send_psn", proposal.send_psn.raw()},
                        {"mtu", proposal.mtu},
                        {"access", (settings.access.value_or(kRemoteAccess) & traits_.operations).bits()},
                        {"reads", proposal.reads},
                        {"timeout", settings.timeout},
                        {"retry_count", settings.retry_count},
                        {"rnr_retry", settings.rnr_retry},
                        {"min_rnr_timer", settings.min_rnr_timer},
                        {"qkey", kPeerQkey}});
  proposal.qpn = wire::Qpn{number_in<std::uint32_t>(answer, "qpn") & wire::kMask24};
  return proposal;
}

void AgentPeer::store(std::uint32_t offset, Bytes bytes) {
  connection_.call({{"op", "store"}, {"offset", offset}, {"data", hex_of(bytes)}});
}

Payload AgentPeer::load(PeerRange range) {
  Payload data = bytes_in(
      connection_.call({{"op", "load"}, {"offset", range.offset}, {"length", range.length}}), "data");
  if (data.size() != range.length)
    connection_.complain(
        fmt::format("has answered `load` with {} bytes, and not {}", data.size(), range.length));
  return data;
}

std::uint32_t AgentPeer::register_mr(PeerRange range, AccessFlags access, bool is_in_other_pd) {
  const Json answer = connection_.call({{"op", "register"},
                                        {"offset", range.offset},
                                        {"length", range.length},
                                        {"access", (access & traits_.operations).bits()},
                                        {"other_pd", is_in_other_pd}});
  return number_in<std::uint32_t>(answer, "rkey");
}

std::uint32_t AgentPeer::bind_mw(PeerRange range) {
  const Json answer = connection_.call({{"op", "bind"}, {"offset", range.offset}, {"length", range.length}});
  return number_in<std::uint32_t>(answer, "rkey");
}

void AgentPeer::deregister_mr(std::uint32_t rkey) {
  connection_.call({{"op", "deregister"}, {"rkey", rkey}});
}

void AgentPeer::post_receive(std::uint32_t id, PeerRange range) {
  connection_.call({{"op", "receive"}, {"id", id}, {"offset", range.offset}, {"length", range.length}});
}

void AgentPeer::post_send(const PeerWork& work) {
  connection_.call({{"op", "post"},
                    {"id", work.id},
                    {"opcode", work.opcode},
                    {"flags", work.flags.bits()},
                    {"offset", work.range.offset},
                    {"length", work.range.length},
                    {"remote_address", work.remote_address},
                    {"rkey", work.rkey},
                    {"immediate", work.immediate},
                    {"compare_add", work.compare_or_add},
                    {"swap", work.swap},
                    {"qkey", work.qkey}});
}

std::optional<PeerCompletion> AgentPeer::poll() {
  const Json answer = connection_.call({{"op", "poll"}});
  if (!answer.contains("id")) return std::nullopt;
  const auto field = [&](const char* name) {
    return answer.contains(name) ? number_in<std::uint32_t>(answer, name) : 0;
  };
  return PeerCompletion{
      .id = field("id"),
      .status = abi::WcStatus{number_in<std::uint8_t>(answer, "status")},
      .opcode = static_cast<abi::CqeOpcode>(field("opcode")),
      .length = field("length"),
      .flags = abi::Flags<abi::CqeFlag>::from_bits(static_cast<std::uint8_t>(field("flags"))),
      .immediate = field("immediate"),
      .source_qpn = wire::Qpn{field("source_qpn")}};
}

std::uint16_t AgentPeer::listen(abi::PortSpace port_space) {
  return number_in<std::uint16_t>(connection_.call({{"op", "listen"}, {"port_space", port_space}}), "port");
}

wire::Qpn AgentPeer::connect(std::uint16_t port, Bytes private_data) {
  const Json answer = connection_.call({{"op", "connect"}, {"port", port}, {"data", hex_of(private_data)}});
  return wire::Qpn{number_in<std::uint32_t>(answer, "qpn")};
}

wire::Qpn AgentPeer::accept(Bytes private_data) {
  return wire::Qpn{
      number_in<std::uint32_t>(connection_.call({{"op", "accept"}, {"data", hex_of(private_data)}}), "qpn")};
}

void AgentPeer::reject(Bytes private_data) {
  connection_.call({{"op", "reject"}, {"data", hex_of(private_data)}});
}

void AgentPeer::disconnect() { connection_.call({{"op", "disconnect"}}); }

std::optional<PeerCmEvent> AgentPeer::next_event() {
  const Json answer = connection_.call({{"op", "event"}});
  if (!answer.contains("event")) return std::nullopt;
  return PeerCmEvent{abi::CmEventType{number_in<std::uint32_t>(answer, "event")},
                     number_in<int>(answer, "status"), bytes_in(answer, "data")};
}

}  // namespace rocemu::conformance
