#include "emulator/capture/analysis/mtu_estimate.hpp"

#include <tuple>

namespace rocemu::analysis {

void MtuEstimate::note(const capture::CapturedPacket& packet) {
  const wire::Opcode opcode = packet.opcode();
  largest_payload_ = std::max(largest_payload_, packet.payload_size);
  if (!opcode.ends_message() && wire::is_mtu(packet.payload_size))
    ++full_packets_.at(wire::mtu_code(packet.payload_size) - 1U);
  if (opcode.is_response()) return;

  for (std::size_t choice = 0; choice < kChoices && last_read_length_ > wire::kMinMtu; ++choice) {
    if (wire::packets_for(last_read_length_, wire::kMinMtu << choice) == packet.psn().since(last_read_psn_))
      ++fitting_reads_.at(choice);
  }
  last_read_length_ = opcode.family() == wire::Family::kReadRequest ? packet.headers.reth.length : 0;
  last_read_psn_ = packet.psn();
}

Mtu MtuEstimate::together_with(const MtuEstimate& other) const {
  const auto merit = [&](std::size_t choice) {
    const bool holds_all = wire::kMinMtu << choice >= std::max(largest_payload_, other.largest_payload_);
    return std::tuple{std::uint64_t{full_packets_.at(choice)} + other.full_packets_.at(choice), holds_all,
                      std::uint64_t{fitting_reads_.at(choice)} + other.fitting_reads_.at(choice)};
  };
  std::size_t best = 0;
  for (std::size_t choice = 1; choice < kChoices; ++choice) {
    if (merit(choice) >= merit(best)) best = choice;
  }
  return {.bytes = wire::kMinMtu << best, .is_certain = std::get<0>(merit(best)) > 0};
}

}  // namespace rocemu::analysis
