#include "emulator/daemon/monitor/qp_report.hpp"

#include "emulator/abi/names.hpp"
#include "emulator/abi/rates.hpp"
#include "emulator/daemon/monitor/json.hpp"
#include "wire/format.hpp"

namespace rocemu::daemon {
namespace {

using transport::Counter;
using transport::QpContext;

Json path_json(const abi::AddressVector& vector, const wire::Route& route, const QpContext& qp,
               std::uint32_t pkey_index, unsigned timeout) {
  return {{"port_num", vector.port},
          {"sgid_index", vector.source_index},
          {"sgid", describe(route.source)},
          {"dgid", describe(route.destination)},
          {"udp_source_port", route.source_port},
          {"flow_label", route.flow_label},
          {"traffic_class", route.traffic_class},
          {"hop_limit", route.hop_limit},
          {"sl", vector.service_level},
          {"static_rate_mbps",
           vector.static_rate != 0 ? Json(find_rate(&abi::Rate::code, vector.static_rate).mbps) : Json{}},
          {"pkey_index", pkey_index},
          {"pkey", qp.path.port().pkeys.at(pkey_index)},
          {"timeout", timeout},
          {"timeout_seconds",
           timeout != 0 ? Json(in_seconds(wire::ack_timeout(static_cast<std::uint8_t>(timeout)))) : Json{}}};
}

std::string_view timer_name(const transport::RequesterView& view) {
  if (view.deadline == kNever) return "NONE";
  return view.waits_for_receiver ? "RNR" : "ACK";
}

Json requester_json(const transport::RequesterView& view, Time now) {
  return {{"next_psn", view.next_psn.raw()},
          {"unacknowledged_psn", view.unacknowledged_psn.raw()},
          {"outstanding_packets", view.outstanding_packets},
          {"outstanding_rd_atomic", view.outstanding_rd_atomics},
          {"attempts", view.attempts},
          {"retries_left", view.retries_left},
          {"rnr_retries_left", view.rnr_retries_left},
          {"credits", view.credits ? Json(*view.credits) : Json{}},
          {"timer", timer_name(view)},
          {"timer_seconds",
           view.deadline != kNever ? Json(in_seconds(std::max(view.deadline - now, Time{}))) : Json{}}};
}

Json responder_json(const transport::ResponderView& view) {
  return {{"expected_psn", view.expected_psn.raw()},
          {"msn", view.msn},
          {"in_message", view.is_in_message},
          {"awaits_retry", view.awaits_retry},
          {"unanswered_rd_atomic", view.unanswered_rd_atomics}};
}

Json send_queue_json(const QpContext& qp) {
  const transport::SendQueue& queue = qp.sq;
  return {{"max_wr", qp.capacity.send.depth},
          {"max_sge", qp.capacity.send.sges},
          {"max_inline_data", qp.capacity.inline_bytes},
          {"posted", queue.next_index() + queue.posted_count()},
          {"started", queue.next_index()},
          {"completed", queue.next_index() - static_cast<std::uint32_t>(queue.size())}};
}

Json receive_queue_json(const QpContext& qp, bool holds_receive) {
  if (qp.type == abi::QpType::kXrcSend || qp.rq.queue == nullptr) return {};
  return {{"is_srq", qp.rq.is_shared},
          {"max_wr", qp.capacity.receive.depth},
          {"max_sge", qp.capacity.receive.sges},
          {"taken", qp.rq.queue->next_index()},
          {"available", qp.rq.queue->available()},
          {"in_use", holds_receive}};
}

Json congestion_json(transport::Dcqcn congestion, const transport::DcqcnParameters& parameters,
                     std::uint32_t mtu, Time now) {
  congestion.advance(parameters, mtu, now);
  if (!congestion.is_limiting()) return {};
  return {{"rate_bits_per_second", congestion.rate()},
          {"target_bits_per_second", congestion.target_rate()},
          {"alpha", congestion.alpha()}};
}

Json raw_packet_json(const device::Context& owner, const QpContext& qp) {
  const steering::Rss* rss = owner.find_rss(qp.handle);
  if (rss == nullptr) {
    return {{"mac", describe(qp.path.port().mac)},
            {"mtu", qp.path.port().ethernet_mtu()},
            {"max_tso_header", qp.capacity.tso_header_bytes},
            {"cvlan_stripping", qp.strips_vlan}};
  }
  Json wqs = Json::array();
  for (const transport::QueuePair* wq : rss->table()) wqs.push_back(raw(wq->context().qpn));
  return {{"rx_hash_fields", names_in(rss->fields())}, {"ind_table", wqs}};
}

Json flow_rules_json(const device::Device& device, wire::Qpn qpn) {
  constexpr std::size_t kMostOfPort = 64;
  Json rules = Json::array();
  for (const device::Port& port : device.ports()) {
    for (const steering::FlowRule* rule : port.flow_steering().rules_of(qpn, kMostOfPort))
      rules.push_back({{"port_num", port.number}, {"rule", describe(*rule)}, {"hits", rule->hits}});
  }
  return rules;
}

}  // namespace

Json qp_summary(const QpContext& qp, pid_t pid) {
  Json counters;
  for (std::size_t index = 0; index < transport::kCounterCount; ++index) {
    const auto counter = static_cast<Counter>(index);
    const std::uint64_t value = qp.diagnostics.counters()[counter];
    if (transport::QpCounters::has(counter) && (!is_drop(counter) || value != 0))
      counters[std::string{describe(counter)}] = value;
  }
  return {{"device", qp.path.port().device_name},
          {"qpn", raw(qp.qpn)},
          {"pid", pid},
          {"type", describe(qp.type)},
          {"state", describe(qp.attributes.state)},
          {"counters", counters}};
}

Json qp_context(const device::Context& owner, const transport::QueuePair& pair, pid_t pid, Time now) {
  const QpContext& qp = pair.context();
  const abi::QpAttributes live = pair.query();
  const abi::AlternatePath& alternate = live.alternate;
  const std::optional<transport::RequesterView> requester = pair.requester();
  const std::optional<transport::ResponderView> responder = pair.responder();
  Json context = qp_summary(qp, pid);
  const Json counters = context["counters"];
  context.erase("counters");
  context.update(Json{
      {"failure", text_or_null(qp.diagnostics.failure().reason)},
      {"port_num", live.port},
      {"pkey_index", live.pkey_index},
      {"qkey", live.qkey},
      {"qp_access_flags", names_in(live.access)},
      {"dest_qp_num", live.remote_qpn},
      {"path_mtu", live.path_mtu},
      {"sq_psn", live.send_psn & wire::kMask24},
      {"rq_psn", live.receive_psn & wire::kMask24},
      {"sq_draining", live.is_draining != 0},
      {"en_sqd_async_notify", live.notifies_when_drained != 0},
      {"retry_cnt", live.retry_count},
      {"rnr_retry", live.rnr_retry},
      {"min_rnr_timer", live.min_rnr_timer},
      {"min_rnr_timer_seconds", in_seconds(wire::rnr_delay(live.min_rnr_timer))},
      {"max_rd_atomic", live.initiator_depth},
      {"max_dest_rd_atomic", live.responder_resources},
      {"rate_limit_kbps", live.rate_limit.kbps},
      {"path_mig_state", describe(live.migration_state)},
      {"path", live.path_mtu != 0 ? path_json(live.path, qp.path.route(), qp, live.pkey_index, live.timeout)
                                  : Json{}},
      {"alternate_path", alternate.is_loaded() ? path_json(alternate.vector, qp.path.alternate_route(), qp,
                                                           alternate.pkey_index, alternate.timeout)
                                               : Json{}},
      {"requester", requester ? requester_json(*requester, now) : Json{}},
      {"responder", responder ? responder_json(*responder) : Json{}},
      {"send_queue", send_queue_json(qp)},
      {"receive_queue", receive_queue_json(qp, responder && responder->holds_receive)},
      {"congestion", congestion_json(qp.path.dcqcn(), qp.path.port().tuning.dcqcn, qp.path.mtu(), now)},
      {"raw_packet", is_raw(qp.type) ? raw_packet_json(owner, qp) : Json{}},
      {"flow_rules", is_raw(qp.type) ? flow_rules_json(owner.device(), qp.qpn) : Json{}},
      {"counters", counters}});
  return context;
}

}  // namespace rocemu::daemon
