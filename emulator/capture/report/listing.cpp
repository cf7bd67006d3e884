#include "emulator/capture/report/listing.hpp"

#include "emulator/capture/report/figures.hpp"
#include "emulator/capture/report/json.hpp"
#include "wire/sdp.hpp"

namespace rocemu::report {
namespace {

using analysis::CapturedPacket;
using wire::Extension;

void add_extensions(Json& out, const wire::TransportHeaders& headers) {
  const wire::Opcode opcode = headers.bth.opcode;
  if (opcode.has(Extension::kXrcEth)) out["xrceth"] = {{"srq_number", headers.xrceth.srq_number}};
  if (opcode.has(Extension::kDeth))
    out["deth"] = {{"qkey", headers.deth.qkey}, {"source_qp", raw(headers.deth.source_qp)}};
  if (opcode.has(Extension::kFeth))
    out["feth"] = {{"scope", headers.feth.scope}, {"placement", headers.feth.placement}};
  if (opcode.has(Extension::kReth))
    out["reth"] = {{"address", in_hex(headers.reth.address)},
                   {"rkey", headers.reth.rkey},
                   {"length", headers.reth.length}};
  if (opcode.has(Extension::kAtomicEth)) {
    out["atomic_eth"] = {{"address", in_hex(headers.atomic.address)},
                         {"rkey", headers.atomic.rkey},
                         {"swap_or_add", in_hex(headers.atomic.swap_or_add)},
                         {"compare", in_hex(headers.atomic.compare)}};
  }
  if (opcode.has(Extension::kAtomicMasks)) {
    out["atomic_masks"] = {{"swap_or_boundary", in_hex(headers.atomic.masks.swap_or_boundary)},
                           {"compare", in_hex(headers.atomic.masks.compare)}};
  }
  if (opcode.has(Extension::kAeth)) {
    out["aeth"] = {{"syndrome", headers.aeth.syndrome.raw()},
                   {"meaning", describe(headers.aeth.syndrome)},
                   {"msn", headers.aeth.msn}};
  }
  if (opcode.has(Extension::kAtomicAckEth))
    out["atomic_ack_eth"] = {{"original", in_hex(headers.atomic_ack.original)}};
  if (opcode.has(Extension::kImmediate)) out["immediate"] = headers.immediate.value;
  if (opcode.has(Extension::kIeth)) out["ieth"] = {{"rkey", headers.ieth.rkey}};
}

/// Those of the message, and then those that rdma_cm keeps in a request's private data.
std::vector<wire::MadField> cm_fields_of(const wire::Mad& mad) {
  std::vector<wire::MadField> fields = fields_of(mad);
  const auto add_ip_service = [&](const auto& message) {
    if constexpr (requires { message.service_id, message.pkey; }) {
      const std::optional<wire::IpService> service = wire::IpService::from_id(message.service_id);
      if (!service) return;
      const std::optional<wire::IpServiceHeader> header =
          service->port_space == wire::kSdpPortSpace ? wire::addresses_in_hello(message.private_data)
                                                     : wire::IpServiceHeader::parse(message.private_data);
      if (!header) return;
      fields.push_back({"ip_source", describe(header->source)});
      fields.push_back({"ip_source_port", header->source_port});
      fields.push_back({"ip_destination", describe(header->destination)});
      fields.push_back({"ip_destination_port", service->port});
    }
  };
  std::visit(add_ip_service, mad.message);
  return fields;
}

std::string text_of(const wire::MadField& field) {
  const auto* number = std::get_if<std::uint64_t>(&field.value);
  if (number == nullptr) return std::get<std::string>(field.value);
  const bool is_label =
      field.name.ends_with("qpn") || field.name.ends_with("psn") || field.name.ends_with("key");
  return is_label || *number > 0xFFFF ? in_hex(*number) : std::to_string(*number);
}

std::string text_of(std::string_view message, const std::vector<wire::MadField>& fields) {
  std::vector<std::string> texts;
  texts.reserve(fields.size());
  for (const wire::MadField& field : fields) texts.push_back(field.name + '=' + text_of(field));
  return fmt::format("{}{{{}}}", message, fmt::join(texts, ", "));
}

Json json_of(std::string_view message, const std::vector<wire::MadField>& fields) {
  Json out{{"message", message}};
  for (const wire::MadField& field : fields) {
    const auto* number = std::get_if<std::uint64_t>(&field.value);
    const bool is_wide = field.name == "transaction" || field.name == "service_id" || field.name == "guid";
    out[field.name] = number == nullptr ? Json(text_of(field)) : Json(*number);
    if (is_wide && number != nullptr) out[field.name] = in_hex(*number);
  }
  return out;
}

std::string_view icrc_verdict(const CapturedPacket& packet) {
  if (packet.icrc == CapturedPacket::Icrc::kNotCaptured) return "cut";
  return packet.icrc == CapturedPacket::Icrc::kGood ? "good" : "bad";
}

Json json_of(const CapturedPacket& packet, const analysis::PacketAnnotation& annotation,
             const std::optional<DecodedSdp>& sdp, Time time) {
  const wire::Route& route = packet.route;
  const wire::Bth& bth = packet.headers.bth;
  Json out{{"frame", packet.frame},
           {"seconds", in_seconds(time)},
           {"link", describe(packet.encapsulation)},
           {"source", capture::name_of(route.source)},
           {"destination", capture::name_of(route.destination)},
           {"source_mac", describe(route.source_mac)},
           {"destination_mac", describe(route.destination_mac)},
           {"vlan", route.vlan ? Json{{"id", route.vlan->id}, {"priority", route.vlan->priority}} : Json{}},
           {"traffic_class", route.traffic_class},
           {"hop_limit", route.hop_limit},
           {"flow_label", route.flow_label},
           {"source_port", route.source_port},
           {"bth",
            {{"opcode", bth.opcode.raw()},
             {"name", describe(bth.opcode)},
             {"solicited", bth.solicited},
             {"migrated", bth.migrated},
             {"pkey", bth.pkey},
             {"fecn", bth.fecn},
             {"becn", bth.becn},
             {"dest_qp", raw(bth.dest_qp)},
             {"ack_request", bth.ack_request},
             {"psn", bth.psn.raw()}}}};
  if (packet.has_all_headers()) add_extensions(out, packet.headers);
  if (const std::optional<wire::Mad> mad = analysis::cm_message_in(packet))
    out["cm"] = json_of(mad->name(), cm_fields_of(*mad));
  if (sdp) out["sdp"] = json_of(sdp->name, sdp->fields);
  out["payload_bytes"] = packet.payload_size;
  out["icrc"] = icrc_verdict(packet);
  if (packet.icrc != CapturedPacket::Icrc::kNotCaptured) {
    out["icrc_seen"] = capture::describe_icrc(packet.stored_icrc);
    out["icrc_computed"] = capture::describe_icrc(packet.computed_icrc);
  }
  out["retransmission"] = annotation.is_retransmission;
  out["double"] = annotation.is_duplicate;
  return out;
}

std::string envelope_text(const CapturedPacket& packet) {
  const wire::Route& route = packet.route;
  if (packet.encapsulation == capture::Encapsulation::kInfiniBand) return "InfiniBand";
  return fmt::format("{}{{mac={}>{}, {}traffic_class={}, hop_limit={}, flow_label={:#x}, source_port={}}}",
                     packet.encapsulation, route.source_mac, route.destination_mac,
                     route.vlan ? describe(*route.vlan) + ", " : "", route.traffic_class, route.hop_limit,
                     route.flow_label, route.source_port);
}

std::string text_of(const CapturedPacket& packet, const analysis::PacketAnnotation& annotation,
                    const std::optional<DecodedSdp>& sdp) {
  std::string text =
      fmt::format("{} > {} {} payload={} {} icrc={}", capture::name_of(packet.route.source),
                  capture::name_of(packet.route.destination),
                  packet.has_all_headers() ? describe(packet.headers) : describe(packet.headers.bth),
                  packet.payload_size, envelope_text(packet), icrc_verdict(packet));
  if (packet.icrc != CapturedPacket::Icrc::kNotCaptured)
    text += fmt::format("({})", capture::describe_icrc(packet.stored_icrc));
  if (const std::optional<wire::Mad> mad = analysis::cm_message_in(packet))
    text += ' ' + text_of(mad->name(), cm_fields_of(*mad));
  if (sdp) text += " SDP " + text_of(sdp->name, sdp->fields);
  return text + (annotation.is_retransmission ? " [sent again]" : "") +
         (annotation.is_duplicate ? " [double]" : "");
}

/// The headers of a message as one packet would have them.
wire::TransportHeaders merged_headers(const analysis::RdmaMessage& message) {
  wire::TransportHeaders headers = message.headers;
  const wire::Opcode last = message.last_opcode;
  headers.bth.opcode = last;
  if (message.family == wire::Family::kWrite && message.has_start) {
    headers.bth.opcode = wire::Opcode::for_data(last.service(), message.family, wire::Position::kOnly,
                                                last.has(Extension::kImmediate));
  }
  return headers;
}

}  // namespace

Listing::Listing(Subject subject, const analysis::Totals& totals, std::ostream& text, JsonWriter* json)
    : subject_{subject}, totals_{totals}, text_{text}, json_{json} {
  if (json != nullptr) json->start_list(subject == Subject::kPackets ? "packets" : "messages");
}

void Listing::on_packet(const analysis::Flow* flow, const CapturedPacket& packet,
                        const analysis::PacketAnnotation& annotation) {
  if (subject_ != Subject::kPackets) return;
  const Time time = packet.time - totals_.first_time;
  const std::optional<DecodedSdp> sdp = sdp_.decode(flow, packet);
  if (json_ != nullptr) return json_->add_item(dump(json_of(packet, annotation, sdp, time)));
  text_ << fmt::format("{:>7} {:.9f} {}\n", packet.frame, in_seconds(time), text_of(packet, annotation, sdp));
}

void Listing::on_message(const analysis::Flow& flow, const analysis::RdmaMessage& message) {
  if (subject_ != Subject::kMessages) return;
  const double seconds = in_seconds(message.time - totals_.first_time);
  const std::string_view operation = message_name(static_cast<std::size_t>(message.family));
  const wire::TransportHeaders headers = merged_headers(message);
  if (json_ == nullptr) {
    text_ << fmt::format("{:>7} {:.9f} {} > {} QP {} {} {} of {}, PSN {}, to frame {}{}{}\n",
                         message.first_frame, seconds, flow.sender, flow.receiver, flow.key.destination_qp,
                         flow.key.service, operation, analysis::counted(message.length, "byte"),
                         headers.bth.psn, message.last_frame, describe_extensions(headers),
                         message.is_whole() ? "" : " [in part]");
    return;
  }
  Json out{{"first_frame", message.first_frame},
           {"last_frame", message.last_frame},
           {"seconds", seconds},
           {"source", flow.sender},
           {"destination", flow.receiver},
           {"destination_qp", raw(flow.key.destination_qp)},
           {"operation", operation},
           {"first_psn", headers.bth.psn.raw()},
           {"bytes", message.length},
           {"whole", message.is_whole()}};
  add_extensions(out, headers);
  json_->add_item(dump(out));
}

}  // namespace rocemu::report
