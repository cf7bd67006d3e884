#include "emulator/fabric/impairment.hpp"

#include <cstddef>

#include "wire/congestion.hpp"

namespace rocemu::fabric {

void Impairment::alter(MutableBytes target, Bytes frame, const wire::Packet& packet) const {
  if (is_marked) wire::mark_congested(target);
  if (!corruption) return;
  // The flipped bit lies after the BTH, so the frame still parses and names its QP, and only its ICRC fails.
  const auto ip_start = static_cast<std::size_t>(packet.covered.data() - frame.data());
  const MutableBytes exposed =
      target.subspan(ip_start, packet.covered.size() + wire::kIcrcSize)
          .subspan(packet.ip_header.size() + wire::kUdpHeaderSize + wire::Bth::kSize);
  exposed[(*corruption / 8) % exposed.size()] ^= std::byte{1} << (*corruption % 8);
}

}  // namespace rocemu::fabric
