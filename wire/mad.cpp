#include "wire/mad.hpp"

namespace rocemu::wire {
namespace {

// Each layout below is written once, and serves a reader and a writer alike. Widths are in bits.

class BitReader {
 public:
  explicit BitReader(Bytes bytes) : bytes_{bytes} {}

  template <typename Field>
  void field(Field& value, unsigned width) {
    std::uint64_t bits = 0;
    for (; width > 0; --width, ++at_)
      bits = bits << 1U | (std::to_integer<unsigned>(bytes_[at_ / 8]) >> (7 - (at_ % 8)) & 1U);
    if constexpr (std::is_same_v<Field, Psn>) {
      value = Psn{static_cast<std::uint32_t>(bits)};
    } else {
      value = static_cast<Field>(bits);
    }
  }

  void area(MutableBytes value) {
    copy_bytes(bytes_.subspan(at_ / 8, value.size()), value);
    skip(8 * value.size());
  }

  void skip(std::size_t width) { at_ += width; }

 private:
  Bytes bytes_;
  std::size_t at_ = 0;
};

/// Into bytes that are zero.
class BitWriter {
 public:
  explicit BitWriter(MutableBytes bytes) : bytes_{bytes} {}

  template <typename Field>
  void field(Field value, unsigned width) {
    for (; width > 0; --width, ++at_) {
      const std::uint64_t bit = static_cast<std::uint64_t>(value) >> (width - 1) & 1U;
      bytes_[at_ / 8] |= static_cast<std::byte>(bit << (7 - (at_ % 8)));
    }
  }

  void field(Psn value, unsigned width) { field(value.raw(), width); }

  void area(Bytes value) {
    copy_bytes(value, bytes_.subspan(at_ / 8));
    skip(8 * value.size());
  }

  void skip(std::size_t width) { at_ += width; }

 private:
  MutableBytes bytes_;
  std::size_t at_ = 0;
};

/// The defaults are those of every CM message.
struct MadHeader {
  std::uint8_t base_version = 1;
  std::uint8_t management_class = 0x07;
  std::uint8_t class_version = 2;
  std::uint8_t method = 0x03;
  std::uint64_t transaction = 0;
  std::uint16_t attribute = 0;
};

void layout(auto& io, MadHeader& header) {
  io.field(header.base_version, 8);
  io.field(header.management_class, 8);
  io.field(header.class_version, 8);
  io.field(header.method, 8);
  io.skip(32);
  io.field(header.transaction, 64);
  io.field(header.attribute, 16);
  io.skip(48);
}

void layout_ids(auto& io, auto& message) {
  io.field(message.sender, 32);
  io.field(message.receiver, 32);
}

void layout(auto& io, CmPath& path) {
  io.field(path.local_lid, 16);
  io.field(path.remote_lid, 16);
  io.area(path.local.gid);
  io.area(path.remote.gid);
  io.field(path.flow_label, 20);
  io.skip(6);
  io.field(path.rate, 6);
  io.field(path.traffic_class, 8);
  io.field(path.hop_limit, 8);
  io.field(path.service_level, 4);
  io.field(path.is_subnet_local, 1);
  io.skip(3);
  io.field(path.ack_timeout, 5);
  io.skip(3);
}

void layout(auto& io, ConnectRequest& request) {
  io.field(request.sender, 32);
  io.skip(32);
  io.field(request.service_id, 64);
  io.field(request.guid, 64);
  io.skip(32);
  io.field(request.qkey, 32);
  io.field(request.qpn, 24);
  io.field(request.responder_resources, 8);
  io.skip(24);
  io.field(request.initiator_depth, 8);
  io.skip(24);
  io.field(request.remote_response_timeout, 5);
  io.field(request.transport, 2);
  io.field(request.flow_control, 1);
  io.field(request.starting_psn, 24);
  io.field(request.local_response_timeout, 5);
  io.field(request.retry_count, 3);
  io.field(request.pkey, 16);
  io.field(request.mtu_code, 4);
  io.skip(1);
  io.field(request.rnr_retry, 3);
  io.field(request.max_cm_retries, 4);
  io.field(request.has_srq, 1);
  io.field(request.extended_transport, 3);
  layout(io, request.path);
  layout(io, request.alternate_path);
}

void layout(auto& io, ReceiptAck& ack) {
  layout_ids(io, ack);
  io.field(ack.subject, 2);
  io.skip(6);
  io.field(ack.service_timeout, 5);
  io.skip(3);
}

void layout(auto& io, ConnectReject& reject) {
  layout_ids(io, reject);
  io.field(reject.subject, 2);
  io.skip(6);
  io.field(reject.info_size, 7);
  io.skip(1);
  io.field(reject.reason, 16);
  io.area(reject.info);
}

void layout(auto& io, ConnectReply& reply) {
  layout_ids(io, reply);
  io.field(reply.qkey, 32);
  io.field(reply.qpn, 24);
  io.skip(40);
  io.field(reply.starting_psn, 24);
  io.skip(8);
  io.field(reply.responder_resources, 8);
  io.field(reply.initiator_depth, 8);
  io.field(reply.ack_delay, 5);
  io.field(reply.failover, 2);
  io.field(reply.flow_control, 1);
  io.field(reply.rnr_retry, 3);
  io.field(reply.has_srq, 1);
  io.skip(4);
  io.field(reply.guid, 64);
}

void layout(auto& io, ReadyToUse& ready) { layout_ids(io, ready); }

void layout(auto& io, DisconnectRequest& request) {
  layout_ids(io, request);
  io.field(request.receiver_qpn, 24);
  io.skip(8);
}

void layout(auto& io, DisconnectReply& reply) { layout_ids(io, reply); }

void layout(auto& io, LookupRequest& request) {
  io.field(request.sender, 32);
  io.field(request.pkey, 16);
  io.skip(16);
  io.field(request.service_id, 64);
}

void layout(auto& io, LookupReply& reply) {
  io.field(reply.receiver, 32);
  io.field(reply.status, 8);
  io.field(reply.info_size, 8);
  io.skip(16);
  io.field(reply.qpn, 24);
  io.skip(8);
  io.field(reply.service_id, 64);
  io.field(reply.qkey, 32);
  io.area(reply.info);
}

void layout_message(auto& io, auto& message) {
  layout(io, message);
  io.area(message.private_data);
}

/// Reads the first alternative, from `Index` on, that has the attribute.
template <std::size_t Index = 0>
bool read_message(BitReader& in, std::uint16_t attribute, CmMessage& message) {
  if constexpr (Index == std::variant_size_v<CmMessage>) {
    return false;
  } else {
    if (std::variant_alternative_t<Index, CmMessage>::kAttribute != attribute)
      return read_message<Index + 1>(in, attribute, message);
    layout_message(in, message.emplace<Index>());
    return true;
  }
}

}  // namespace

CommId Mad::sender() const {
  const auto field = [](const auto& body) {
    if constexpr (requires { body.sender; }) return body.sender;
    return CommId::kNone;
  };
  return std::visit(field, message);
}

CommId Mad::receiver() const {
  const auto field = [](const auto& body) {
    if constexpr (requires { body.receiver; }) return body.receiver;
    return CommId::kNone;
  };
  return std::visit(field, message);
}

std::optional<MadError> parse_mad(Bytes payload, Mad& mad) {
  if (payload.size() != kMadSize) return MadError::kBadLength;
  constexpr MadHeader kExpected;
  MadHeader header;
  BitReader in{payload};
  layout(in, header);
  if (header.base_version != kExpected.base_version) return MadError::kBadVersion;
  if (header.management_class != kExpected.management_class) return MadError::kNotCm;
  if (header.class_version != kExpected.class_version) return MadError::kBadVersion;
  if (header.method != kExpected.method) return MadError::kBadMethod;
  if (!read_message(in, header.attribute, mad.message)) return MadError::kUnknownAttribute;
  mad.transaction = header.transaction;
  return std::nullopt;
}

std::array<std::byte, kMadSize> serialize(Mad mad) {
  std::array<std::byte, kMadSize> bytes{};
  BitWriter out{bytes};
  const auto write = [&](auto& message) {
    MadHeader header{.transaction = mad.transaction, .attribute = message.kAttribute};
    layout(out, header);
    layout_message(out, message);
  };
  std::visit(write, mad.message);
  return bytes;
}

}  // namespace rocemu::wire
