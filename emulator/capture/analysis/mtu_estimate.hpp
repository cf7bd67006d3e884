// What packets give away about their path MTU.
#pragma once

#include "emulator/capture/pcap/captured_packet.hpp"

namespace rocemu::analysis {

struct Mtu {
  std::uint32_t bytes = wire::kMaxMtu;
  /// Otherwise it is the largest that fits what was seen.
  bool is_certain = false;
};

/// It goes by the majority, so that a packet of the wrong length is outvoted and then blamed.
class MtuEstimate {
 public:
  void note(const capture::CapturedPacket& packet);
  /// `other` is that of the opposite direction.
  Mtu together_with(const MtuEstimate& other) const;

 private:
  static constexpr std::size_t kChoices = wire::mtu_code(wire::kMaxMtu);

  /// A First or Middle packet is exactly one MTU long.
  std::array<std::uint32_t, kChoices> full_packets_{};
  /// A read takes one PSN for each MTU, which the next request shows.
  std::array<std::uint32_t, kChoices> fitting_reads_{};
  std::uint32_t largest_payload_ = 0;
  std::uint32_t last_read_length_ = 0;
  wire::Psn last_read_psn_;
};

}  // namespace rocemu::analysis
