#include "tools/sdp/greeting.hpp"

#include "tools/sdp/credits.hpp"
#include "tools/sdp/settings.hpp"
#include "tools/sdp/stream_error.hpp"

namespace rocemu::clients::sdp {
namespace {

std::uint32_t size_of_greeting(wire::SdpMid mid) {
  return mid == wire::SdpMid::kHello ? wire::SdpHello::kHelloSize : wire::SdpHello::kHelloAckSize;
}

}  // namespace

std::vector<std::byte> write_greeting(wire::SdpMid mid, std::uint16_t bufs, std::uint32_t buffer_size) {
  std::vector<std::byte> private_data(size_of_greeting(mid));
  wire::SdpHello{.bsdh = {.mid = mid, .bufs = bufs, .length = size_of_greeting(mid)},
                 .desired_receive_size = buffer_size,
                 .receive_size = buffer_size}
      .write(private_data);
  return private_data;
}

wire::SdpHello read_greeting(wire::SdpMid mid, Bytes private_data) {
  const auto refuse = [mid](const std::string& reason) {
    throw StreamError{"the peer sent a bad {}: {}", describe(mid), reason};
  };
  const std::uint32_t size = size_of_greeting(mid);
  if (private_data.size() < size) refuse(fmt::format("it has {} bytes, not {}", private_data.size(), size));
  const wire::SdpHello hello = wire::SdpHello::parse(private_data);
  const wire::Bsdh& bsdh = hello.bsdh;
  if (bsdh.mid != mid) refuse(fmt::format("its message ID is {:#04x}", static_cast<unsigned>(bsdh.mid)));
  if (!hello.has_known_version()) refuse(fmt::format("its major version is {}, not 2", hello.version >> 4U));
  if (bsdh.length != size) refuse(fmt::format("its length is {}, not {}", bsdh.length, size));
  if (bsdh.mseq != wire::Mseq{} || bsdh.mseq_ack != wire::Mseq{})
    refuse("its MSeq and MSeqAck are not both 0");
  if (hello.max_adverts == 0) refuse("it allows no SrcAvail");
  if (bsdh.bufs < kCreditsForBytes)
    refuse(fmt::format("it gives {} credits, and Data needs {}", bsdh.bufs, kCreditsForBytes));
  if (hello.receive_size < kSmallestBuffer)
    refuse(fmt::format("its receive size is {}, and the least is {}", hello.receive_size, kSmallestBuffer));
  return hello;
}

}  // namespace rocemu::clients::sdp
