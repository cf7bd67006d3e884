// Infers the path MTU from a flow's packets, for captures that lack the CM handshake.
#pragma once

#include "emulator/capture/pcap/captured_packet.hpp"

namespace rocemu::analysis {

struct Mtu {
  std::uint32_t bytes = wire::kMaxMtu;
  /// If this is false, `bytes` is the largest MTU that fits what was seen.
  bool is_certain = false;
};

/// The majority of packets decides, so that one of the wrong length is outvoted and then reported.
class MtuEstimate {
 public:
  void note(const capture::CapturedPacket& packet);
  /// `other` is the estimate of the opposite direction.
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
