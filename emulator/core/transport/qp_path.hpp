// Where a QP's packets go and how fast: its port, its primary and alternate routes, and its rate.
#pragma once

#include <optional>

#include "emulator/abi/qp.hpp"
#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/dcqcn.hpp"
#include "emulator/core/transport/frame_batch.hpp"
#include "emulator/core/transport/local_port.hpp"
#include "emulator/core/transport/pacer.hpp"
#include "emulator/core/transport/qp_identity.hpp"
#include "wire/packet.hpp"

namespace rocemu::transport {

/// Holds what the QP's attributes resolve to, in the form that each packet needs. `QpStateMachine` keeps it
/// in step with the attributes.
class QpPath {
 public:
  QpPath(const QpIdentity& qp, LocalPorts ports);

  LocalPorts ports() const { return ports_; }
  LocalPort& port() const { return *port_; }
  wire::Service service() const { return service_; }
  std::uint32_t mtu() const { return service_ == wire::Service::kUd ? port_->mtu : path_mtu_; }
  std::uint16_t pkey() const { return pkey_; }
  // A UD QP has none of these three, since each of its WQEs names a destination.
  const wire::Route& route() const { return route_; }
  const wire::Route& alternate_route() const { return alternate_route_; }
  wire::Qpn dest_qp() const { return dest_qp_; }

  /// The headers of `route`, ready to be copied into a frame.
  const wire::HeaderTemplate& outer_headers() const { return outer_headers_; }
  /// The BTH of a packet to the connected peer.
  wire::TransportHeaders headers_for(wire::Opcode opcode, wire::Psn psn) const {
    return {
        .bth = {.opcode = opcode, .migrated = is_migrated_, .pkey = pkey_, .dest_qp = dest_qp_, .psn = psn}};
  }

  /// The reason to drop a packet that has not come by the primary path.
  std::optional<Counter> check_primary(const wire::Packet& packet, const LocalPort& arrival_port) const;
  bool is_on_alternate(const wire::Packet& packet, const LocalPort& arrival_port,
                       const abi::AlternatePath& alternate) const;

  /// Looks up the routes that `mask` changes. Throws `ErrnoError` if there is none, and then changes nothing.
  void resolve_routes(abi::Flags<abi::QpAttribute> mask, const abi::QpAttributes& attributes);
  /// Takes the port, MTU, P_Key, destination QP and rate limit from the attributes.
  void follow(const abi::QpAttributes& attributes);
  void use_alternate_route() { use_route(alternate_route_); }

  /// A QP's turn to transmit runs from `begin_turn` to `end_turn`, which charges its frames to its rate.
  void begin_turn(const FrameBatch& batch, Time now);
  void end_turn(const FrameBatch& batch) { pacer_.charge(batch); }
  /// How many more frames the batch and the QP's rate allow.
  std::size_t room_in(const FrameBatch& batch) { return pacer_.room_in(batch, mtu()); }
  /// For UD, where each address handle has a static rate. It applies to the frames that are added from now
  /// on.
  void set_datagram_rate(const FrameBatch& batch, abi::RateLimit limit, std::uint16_t static_rate);
  /// Cuts the rate as a CNP does. False if the port does not use DCQCN.
  bool slow_down(Time now);
  void note_wait(Time wait, std::uint64_t other_turns) { dcqcn_.note_wait(wait, other_turns); }
  void reset_rate();
  const Pacer& pacer() const { return pacer_; }
  const Dcqcn& dcqcn() const { return dcqcn_; }

 private:
  void use_route(const wire::Route& route);
  wire::Route resolve(const abi::AddressVector& vector, std::uint32_t port_number, wire::Qpn dest_qp) const;

  LocalPorts ports_;
  LocalPort* port_ = nullptr;
  wire::Qpn qpn_;
  wire::Qpn dest_qp_{};
  std::uint32_t path_mtu_ = 0;
  std::uint16_t pkey_ = 0;
  wire::Service service_;
  /// The MigReq bit of the QP's packets.
  bool is_migrated_ = true;
  wire::Route route_;
  wire::HeaderTemplate outer_headers_{route_};
  wire::Route alternate_route_;
  Pacer pacer_;
  Dcqcn dcqcn_;
};

}  // namespace rocemu::transport
