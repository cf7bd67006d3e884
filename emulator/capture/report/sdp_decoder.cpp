#include "emulator/capture/report/sdp_decoder.hpp"

#include "emulator/capture/analysis/cm_tracker.hpp"
#include "emulator/capture/report/json.hpp"
#include "wire/sdp.hpp"

namespace rocemu::report {
namespace {

bool is_sdp_service(std::uint64_t service_id) {
  const std::optional<wire::IpService> service = wire::IpService::from_id(service_id);
  return service && service->port_space == wire::kSdpPortSpace;
}

DecodedSdp decode_bsdh(const wire::Bsdh& bsdh) {
  return {describe(bsdh.mid),
          {{"mid", static_cast<std::uint64_t>(bsdh.mid)},
           {"flags", bsdh.flags},
           {"bufs", bsdh.bufs},
           {"length", bsdh.length},
           {"mseq", bsdh.mseq.raw()},
           {"mseq_ack", bsdh.mseq_ack.raw()}}};
}

DecodedSdp decode_hello(Bytes private_data) {
  const wire::SdpHello hello = wire::SdpHello::parse(private_data);
  DecodedSdp decoded = decode_bsdh(hello.bsdh);
  decoded.fields.push_back({"version", fmt::format("{}.{}", hello.version >> 4U, hello.version & 0xFU)});
  decoded.fields.push_back({"max_adverts", hello.max_adverts});
  if (hello.bsdh.mid == wire::SdpMid::kHello)
    decoded.fields.push_back({"desired_receive_size", hello.desired_receive_size});
  decoded.fields.push_back({"receive_size", hello.receive_size});
  return decoded;
}

DecodedSdp decode_send(const wire::SdpMessage& message) {
  DecodedSdp decoded = decode_bsdh(message.bsdh);
  if (message.bsdh.mid == wire::SdpMid::kSrcAvail) {
    decoded.fields.push_back({"buffer_length", message.advert.length});
    decoded.fields.push_back({"rkey", message.advert.rkey});
    decoded.fields.push_back({"address", in_hex(message.advert.address)});
  }
  if (message.has_size()) decoded.fields.push_back({"size", message.size});
  return decoded;
}

}  // namespace

std::optional<DecodedSdp> SdpDecoder::decode(const analysis::Flow* flow,
                                             const analysis::CapturedPacket& packet) {
  if (const std::optional<wire::Mad> mad = analysis::cm_message_in(packet))
    return decode_handshake(packet, *mad);
  if (flow == nullptr || flow->session == nullptr || !is_sdp_service(flow->session->service_id))
    return std::nullopt;
  if (packet.opcode().family() != wire::Family::kSend || !packet.opcode().starts_message())
    return std::nullopt;
  const std::optional<wire::SdpMessage> message = wire::SdpMessage::parse(packet.payload);
  return message ? std::optional{decode_send(*message)} : std::nullopt;
}

std::optional<DecodedSdp> SdpDecoder::decode_handshake(const analysis::CapturedPacket& packet,
                                                       const wire::Mad& mad) {
  std::optional<Bytes> private_data;
  if (const auto* request = std::get_if<wire::ConnectRequest>(&mad.message)) {
    requests_.erase({packet.route.source, request->sender});
    if (!is_sdp_service(request->service_id)) return std::nullopt;
    requests_.emplace(packet.route.source, request->sender);
    private_data = request->private_data;
  } else if (const auto* reply = std::get_if<wire::ConnectReply>(&mad.message)) {
    if (requests_.contains({packet.route.destination, reply->receiver})) private_data = reply->private_data;
  }
  // What the capture has cut off reads as zeros, which would pass for a Hello.
  return private_data && packet.has_all_payload() ? std::optional{decode_hello(*private_data)} : std::nullopt;
}

}  // namespace rocemu::report
