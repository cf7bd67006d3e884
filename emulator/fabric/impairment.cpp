#include "emulator/fabric/impairment.hpp"

#include <cstddef>

#include "wire/congestion.hpp"

namespace rocemu::fabric {
namespace {

/// The bytes in which a flipped bit changes no address, so that the frame still finds its QP and only a
/// checksum fails. Of a RoCE packet they are those after the BTH.
Bytes corruptible_part(Bytes frame) {
  if (wire::Packet packet; !parse(frame, packet)) {
    return Bytes{packet.covered.data(), packet.covered.size() + wire::kIcrcSize}.subspan(
        packet.ip_header.size() + wire::kUdpHeaderSize + wire::Bth::kSize);
  }
  constexpr std::size_t kPortsSize = 4;
  const std::optional<wire::FrameLayout> layout = wire::FrameLayout::parse(frame);
  return layout ? frame.subspan(layout->transport_offset + (layout->has_ports ? kPortsSize : 0)) : Bytes{};
}

}  // namespace

void Impairment::alter(MutableBytes frame) const {
  if (is_marked) wire::mark_congested(frame);
  const Bytes part = corruption ? corruptible_part(frame) : Bytes{};
  if (!corruption || part.empty()) return;
  const auto start = static_cast<std::size_t>(part.data() - frame.data());
  frame[start + ((*corruption / 8) % part.size())] ^= std::byte{1} << (*corruption % 8);
}

}  // namespace rocemu::fabric
