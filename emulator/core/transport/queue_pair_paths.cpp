// Which packets are on a QP's path, and how it moves to its alternate one.
//
// A QP sets MigReq while it is migrated, and clears it once it has an alternate path to go to. So a QP in
// REARM that sees the bit clear knows that both ends are ready, and an armed one that sees it set is asked to
// follow.
#include "emulator/abi/errno_error.hpp"
#include "emulator/core/transport/queue_pair.hpp"
#include "wire/congestion.hpp"

namespace rocemu::transport {
namespace {

using abi::MigrationState;

bool answers(const wire::Route& theirs, const wire::Route& ours) {
  return theirs.source == ours.destination && theirs.destination == ours.source;
}

}  // namespace

wire::Route QueuePair::route_for(const abi::AddressVector& vector, std::uint32_t port,
                                 std::uint32_t remote_qpn) const {
  require_grh(vector);
  if (wire::IpAddress{vector.destination}.is_multicast())
    throw abi::ErrnoError{EINVAL, "grh.dgid is a multicast address, which only UD can send to"};
  const LocalPort& from = find_port(context_.ports, port, "port_num");
  from.check_path(vector);
  return from.route_to(vector, context_.qpn, wire::Qpn{remote_qpn});
}

bool QueuePair::is_on_alternate_path(const wire::Packet& packet, const LocalPort& port) const {
  const abi::AlternatePath& alternate = context_.attributes.alternate;
  return port.number == alternate.vector.port && answers(packet.route, context_.alternate_route) &&
         wire::pkeys_match(packet.headers.bth.pkey, port.pkeys.at(alternate.pkey_index));
}

std::optional<Counter> QueuePair::check_path(const wire::Packet& packet, const LocalPort& port) const {
  if (&port != context_.port) return Counter::kDropWrongPort;
  if (!wire::pkeys_match(packet.headers.bth.pkey, context_.pkey())) return Counter::kDropBadPkey;
  if (context_.type != abi::QpType::kUd && !answers(packet.route, context_.route))
    return Counter::kDropWrongPeer;
  return std::nullopt;
}

std::optional<Counter> QueuePair::admit(const wire::Packet& packet, const LocalPort& port) {
  const wire::Bth& bth = packet.headers.bth;
  abi::QpAttributes& attributes = context_.attributes;
  const bool is_cnp = bth.opcode == wire::kCnp;
  if (!is_cnp && bth.opcode.service() != context_.service()) return Counter::kDropWrongTransport;
  if (attributes.state < abi::QpState::kReadyToReceive || context_.is_in_error())
    return Counter::kDropQpState;
  // Whoever could forge one could slow the QP down. Its MigReq bit means nothing.
  if (is_cnp) return check_path(packet, port);

  if (attributes.migration_state == MigrationState::kArmed && bth.migrated) {
    if (!is_on_alternate_path(packet, port)) {
      if (!std::exchange(has_reported_bad_migration_, true))
        context_.raise(abi::EventType::kPathMigrationError);
      return Counter::kDropBadMigration;
    }
    migrate();
  }
  if (const std::optional<Counter> reason = check_path(packet, port)) return reason;

  if (attributes.migration_state == MigrationState::kRearm && !bth.migrated) {
    attributes.migration_state = MigrationState::kArmed;
    announce();
  }
  const bool is_ready = bth.opcode.is_response() ? requester_ != nullptr : responder_ != nullptr;
  return is_ready ? std::nullopt : std::optional{Counter::kDropQpState};
}

void QueuePair::migrate() {
  context_.migrate();
  if (requester_) requester_->on_new_path();
  announce();
}

// The peer would otherwise learn nothing until there is traffic.
void QueuePair::announce() {
  if (responder_) responder_->announce();
}

}  // namespace rocemu::transport
