// A captured message as a send WQE for the engine, with the answer that the engine's responder gave it.
#pragma once

#include "emulator/abi/wqe.hpp"
#include "emulator/capture/analysis/flow.hpp"

namespace rocemu::replay {

using analysis::CapturedPacket;
using analysis::PsnPosition;

struct CapturedWqe {
  PsnPosition first = 0;
  PsnPosition end = 0;
  wire::Psn first_psn;
  std::uint32_t mtu = 0;
  abi::SendOpcode opcode{};
  std::uint32_t length = 0;
  bool is_complete = false;

  /// Counts the restarts of our responder, each of which starts its MSNs again.
  std::uint32_t run = 0;
  std::uint32_t msn_before = 0;
  /// The family and the AETH of our last response.
  wire::Family answer = wire::Family::kUndefined;
  wire::Aeth aeth;
  /// What an atomic must find, if the capture's writes tell.
  std::optional<std::uint64_t> original;
  wire::AtomicEth atomic;
};

/// The packet as the engine can take it. XRC, invalidation and credits only concern receives and keys, which
/// a capture cannot show.
inline wire::TransportHeaders for_engine(const wire::TransportHeaders& captured) {
  using enum wire::Operation;
  wire::TransportHeaders headers = captured;
  wire::Operation operation = captured.bth.opcode.operation();
  if (operation == kSendLastInvalidate) operation = kSendLast;
  if (operation == kSendOnlyInvalidate) operation = kSendOnly;
  if (headers.aeth.syndrome.credits()) headers.aeth.syndrome = wire::Syndrome::ack();
  const bool is_uc = captured.bth.opcode.service() == wire::Service::kUc;
  if (captured.bth.opcode.family() != wire::Family::kUndefined)
    headers.bth.opcode = {is_uc ? wire::Service::kUc : wire::Service::kRc, operation};
  return headers;
}

/// Zeros stand in for a payload that the capture has cut off.
inline Bytes whole_payload(const CapturedPacket& packet) {
  static constexpr std::array<std::byte, wire::kMaxMtu + 1> kZeros{};
  return packet.has_all_payload()
             ? packet.payload
             : Bytes{kZeros}.first(std::min<std::size_t>(packet.payload_size, kZeros.size()));
}

}  // namespace rocemu::replay
