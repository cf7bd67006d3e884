#include "emulator/daemon/monitor/incident_report.hpp"

#include "emulator/abi/names.hpp"
#include "emulator/daemon/monitor/json.hpp"
#include "wire/format.hpp"

namespace rocemu::daemon {
namespace {

Json packet_json(const transport::PacketHistory::Entry& packet, Time now) {
  return {{"direction", packet.is_sent ? "tx" : "rx"},
          {"opcode", describe(packet.opcode)},
          {"psn", packet.psn.raw()},
          {"packets", packet.packets},
          {"syndrome", packet.opcode.has(wire::Extension::kAeth) ? Json(describe(packet.syndrome)) : Json{}},
          {"seconds_before", in_seconds(std::max(now - packet.time, Time{}))}};
}

}  // namespace

Json incident_json(const IncidentRecord& recorded) {
  const diagnosis::Incident& incident = recorded.incident;
  Json packets = Json::array();
  for (const transport::PacketHistory::Entry& packet : incident.packets)
    packets.push_back(packet_json(packet, incident.time));
  return {{"kind", describe(incident.kind)},
          {"cause", describe(incident.verdict.cause)},
          {"explanation", incident.verdict.explanation},
          {"time", in_seconds(recorded.when.time_since_epoch())},
          {"pid", recorded.owner.pid != 0 ? Json(recorded.owner.pid) : Json{}},
          {"device", text_or_null(incident.device)},
          {"qpn", number_or_null(incident.qpn)},
          {"type", incident.type ? Json(describe(*incident.type)) : Json{}},
          {"peer", incident.peer != wire::IpAddress{} ? Json(describe(incident.peer)) : Json{}},
          {"peer_qpn", number_or_null(incident.peer_qpn)},
          {"operation", text_or_null(incident.operation)},
          {"status", text_or_null(incident.status)},
          {"psn", incident.psn ? Json(incident.psn->raw()) : Json{}},
          {"attempts", incident.attempts},
          {"last_reply", incident.last_reply ? packet_json(*incident.last_reply, incident.time) : Json{}},
          {"peer_reason", text_or_null(incident.verdict.peer_reason)},
          {"packets", packets},
          {"has_ended", incident.has_ended}};
}

}  // namespace rocemu::daemon
