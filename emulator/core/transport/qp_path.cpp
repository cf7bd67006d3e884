#include "emulator/core/transport/qp_path.hpp"

#include <cerrno>

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/transport/routing.hpp"

namespace rocemu::transport {
namespace {

bool is_reverse_of(const wire::Route& theirs, const wire::Route& ours) {
  return theirs.source == ours.destination && theirs.destination == ours.source;
}

}  // namespace

QpPath::QpPath(const QpIdentity& qp, LocalPorts ports)
    : ports_{ports}, qpn_{qp.qpn}, service_{service_of(qp.type)} {
  follow({});
}

std::optional<Counter> QpPath::check_primary(const wire::Packet& packet,
                                             const LocalPort& arrival_port) const {
  if (&arrival_port != port_) return Counter::kDropWrongPort;
  if (!wire::pkeys_match(packet.headers.bth.pkey, pkey_)) return Counter::kDropBadPkey;
  if (service_ != wire::Service::kUd && !is_reverse_of(packet.route, route_)) return Counter::kDropWrongPeer;
  return std::nullopt;
}

bool QpPath::is_on_alternate(const wire::Packet& packet, const LocalPort& arrival_port,
                             const abi::AlternatePath& alternate) const {
  return arrival_port.number == alternate.vector.port && is_reverse_of(packet.route, alternate_route_) &&
         wire::pkeys_match(packet.headers.bth.pkey, arrival_port.pkeys.at(alternate.pkey_index));
}

void QpPath::resolve_routes(abi::Flags<abi::QpAttribute> mask, const abi::QpAttributes& attributes) {
  using enum abi::QpAttribute;
  const wire::Qpn peer{attributes.remote_qpn};
  const bool has_new_route = mask.has(kPath) || (mask.has(kPort) && attributes.path_mtu != 0);
  const wire::Route primary = has_new_route ? resolve(attributes.path, attributes.port, peer) : route_;
  if (const abi::AddressVector& alternate = attributes.alternate.vector; mask.has(kAlternatePath))
    alternate_route_ = resolve(alternate, alternate.port, peer);
  use_route(primary);
}

void QpPath::use_route(const wire::Route& route) {
  route_ = route;
  outer_headers_ = wire::HeaderTemplate{route};
}

wire::Route QpPath::resolve(const abi::AddressVector& vector, std::uint32_t port_number,
                            wire::Qpn dest_qp) const {
  require_grh(vector);
  if (wire::IpAddress{vector.destination}.is_multicast())
    throw abi::ErrnoError{EINVAL, "grh.dgid is a multicast address, which only UD can send to"};
  const LocalPort& from = find_port(ports_, port_number, "port_num");
  check_path(from, vector);
  return route_to(from, vector, qpn_, dest_qp);
}

void QpPath::follow(const abi::QpAttributes& attributes) {
  port_ = attributes.port != 0 ? ports_[attributes.port - abi::kFirstPort] : ports_.front();
  dest_qp_ = wire::Qpn{attributes.remote_qpn};
  path_mtu_ = attributes.path_mtu;
  pkey_ = port_->pkeys.at(attributes.pkey_index);
  is_migrated_ = attributes.migration_state == abi::MigrationState::kMigrated;
  pacer_.set_rate(attributes.rate_limit, attributes.path.static_rate);
}

void QpPath::begin_turn(const FrameBatch& batch, Time now) {
  pacer_.begin_turn(batch, now);
  const Tuning& tuning = port_->tuning;
  if (!tuning.uses_dcqcn) return;
  dcqcn_.advance(tuning.dcqcn, mtu(), now);
  // On hardware the link keeps a QP to the line rate. Here only the pacer does.
  pacer_.set_congested_rate(dcqcn_.is_limiting() ? dcqcn_.rate() : tuning.dcqcn.line_rate);
}

void QpPath::set_datagram_rate(const FrameBatch& batch, abi::RateLimit limit, std::uint16_t static_rate) {
  pacer_.charge(batch);
  pacer_.set_rate(limit, static_rate);
}

bool QpPath::slow_down(Time now) {
  const Tuning& tuning = port_->tuning;
  if (tuning.uses_dcqcn) dcqcn_.on_cnp(tuning.dcqcn, mtu(), now);
  return tuning.uses_dcqcn;
}

void QpPath::reset_rate() {
  pacer_ = {};
  dcqcn_ = {};
}

}  // namespace rocemu::transport
