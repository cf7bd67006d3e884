#include "emulator/daemon/monitor/resource_list.hpp"

#include <array>

#include "emulator/daemon/monitor/client_cursor.hpp"

namespace rocemu::daemon {
namespace {

template <typename Object>
Json number_of(const std::shared_ptr<Object>& object) {
  return object ? Json(object->number) : Json{};
}

Json pd_number_of(const memory::KeyTable::Entry& entry) {
  return number_of(std::static_pointer_cast<const device::PdObject>(entry.mr.pd));
}

Json resource_json(const device::PdObject& pd) { return {{"kind", "pd"}, {"number", pd.number}}; }
Json resource_json(const device::AhObject& ah) { return {{"kind", "ah"}, {"pdn", number_of(ah.pd)}}; }
Json resource_json(const device::MwObject& mw) { return {{"kind", "mw"}, {"pdn", pd_number_of(mw)}}; }

Json resource_json(const device::CqObject& cq) {
  return {{"kind", "cq"}, {"number", cq.number}, {"cqe", cq.queue.depth}};
}

Json resource_json(const device::MrObject& mr) {
  return {{"kind", "mr"},
          {"number", mr.number},
          {"pdn", pd_number_of(mr)},
          {"key", mr.key()},
          {"length", mr.mr.length}};
}

Json resource_json(const device::SrqObject& srq) {
  return {{"kind", "srq"}, {"number", srq.number}, {"pdn", number_of(srq.pd)}, {"cqn", number_of(srq.cq)}};
}

Json resource_json(const device::QpObject& object) {
  const transport::QueuePair& pair = object.pair();
  const transport::QpContext& qp = pair.context();
  const std::optional<transport::RequesterView> requester = pair.requester();
  const std::optional<transport::ResponderView> responder = pair.responder();
  return {{"kind", "qp"},
          {"number", raw(qp.qpn)},
          {"pdn", number_of(object.pd)},
          {"send_cqn", number_of(object.send_cq)},
          {"receive_cqn", number_of(object.receive_cq)},
          {"srqn", number_of(object.receives)},
          {"port", qp.attributes.port},
          {"type", is_raw(qp.type) ? abi::QpType::kRawPacket : qp.type},
          {"state", qp.attributes.state},
          {"remote_qpn", qp.attributes.remote_qpn},
          {"sq_psn", requester ? requester->next_psn.raw() : qp.attributes.send_psn},
          {"rq_psn", responder ? responder->expected_psn.raw() : qp.attributes.receive_psn},
          {"migration_state", qp.attributes.migration_state}};
}

Json resource_json(const rdmacm::Id& id) {
  const rdmacm::Binding& own = id.binding();
  const bool has_peer = id.peer().is_set != 0;
  return {{"kind", "cm_id"},
          {"number", id.handle()},
          {"port", id.local_port() != nullptr ? id.local_port()->number : 0},
          {"qpn", raw(id.qpn())},
          {"type", id.qp_type()},
          {"state", id.state_name()},
          {"port_space", own.service.port_space},
          {"address", describe(own.address)},
          {"service", own.service.port},
          {"peer", has_peer ? Json(describe(wire::IpAddress{id.peer().address})) : Json{}},
          {"peer_service", id.peer().port}};
}

void add_resource(Json resource, const ClientCursor& cursor, JsonFile& out) {
  const ClientIdentity& owner = cursor.connection()->owner();
  resource.update(Json{{"context", cursor.number()}, {"pid", owner.pid}, {"uid", owner.user}});
  out.add_element(resource);
}

template <typename Object>
IncrementalTask write_objects(const ClientCursor& cursor, JsonFile& out) {
  for (abi::Handle place{};
       cursor.connection() != nullptr && cursor.connection()->client_context() != nullptr;) {
    const auto* object = cursor.connection()->client_context()->context().template next<Object>(place);
    if (object == nullptr) break;
    add_resource(resource_json(*object), cursor, out);
    co_yield 4 * kCostOfLine;
  }
}

/// As on Linux, a listener on a wildcard is on each of its devices.
bool is_on(const rdmacm::Id& id, const device::Device& device) {
  if (id.local_port() != nullptr) return id.local_port()->guid() == device.guid();
  return id.binding().listener != nullptr && id.binding().devices.has(device.port());
}

}  // namespace

IncrementalTask write_resources(const ReportQuery& query, JsonFile& out) {
  using namespace device;
  constexpr std::array kWriters{write_objects<PdObject>, write_objects<CqObject>, write_objects<MrObject>,
                                write_objects<MwObject>, write_objects<AhObject>, write_objects<SrqObject>,
                                write_objects<QpObject>};
  const Device& device = find_device(query.services.adapters, query.request.guid);
  out.open_array("resources");
  for (ClientCursor cursor{query}; cursor.next_connection() != nullptr;) {
    const ClientContext* client = cursor.connection()->client_context();
    if (client != nullptr && &client->context().device() == &device) {
      add_resource({{"kind", "ctx"}, {"number", cursor.number()}}, cursor, out);
      for (const auto write : kWriters) {
        for (const Cost cost : write(cursor, out)) co_yield cost;
      }
    }
    while (const rdmacm::Id* id = cursor.next_id()) {
      if (is_on(*id, device)) add_resource(resource_json(*id), cursor, out);
      co_yield 4 * kCostOfLine;
    }
  }
}

}  // namespace rocemu::daemon
