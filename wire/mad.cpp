#include "wire/mad.hpp"

#include <fmt/format.h>

#include <utility>

namespace rocemu::wire {
namespace {

// Each layout below is written once, and serves to read, to write and to list. Widths are in bits.

using ValueName = std::string_view;

class BitReader {
 public:
  explicit BitReader(Bytes bytes) : bytes_{bytes} {}

  template <typename Field>
  void field(ValueName /*name*/, Field& value, unsigned width) {
    std::uint64_t bits = 0;
    for (; width > 0; --width, ++at_)
      bits = bits << 1U | (std::to_integer<unsigned>(bytes_[at_ / 8]) >> (7 - (at_ % 8)) & 1U);
    if constexpr (std::is_same_v<Field, Psn>) {
      value = Psn{static_cast<std::uint32_t>(bits)};
    } else {
      value = static_cast<Field>(bits);
    }
  }

  void area(ValueName /*name*/, MutableBytes value) {
    copy_bytes(bytes_.subspan(at_ / 8, value.size()), value);
    skip(8 * value.size());
  }

  void address(ValueName name, IpAddress& value) { area(name, value.gid); }
  void skip(std::size_t width) { at_ += width; }
  static void group(ValueName /*prefix*/) {}

 private:
  Bytes bytes_;
  std::size_t at_ = 0;
};

/// Into bytes that are zero.
class BitWriter {
 public:
  explicit BitWriter(MutableBytes bytes) : bytes_{bytes} {}

  template <typename Field>
  void field(ValueName /*name*/, Field value, unsigned width) {
    for (; width > 0; --width, ++at_) {
      const std::uint64_t bit = static_cast<std::uint64_t>(value) >> (width - 1) & 1U;
      bytes_[at_ / 8] |= static_cast<std::byte>(bit << (7 - (at_ % 8)));
    }
  }

  void field(ValueName name, Psn value, unsigned width) { field(name, value.raw(), width); }

  void area(ValueName /*name*/, Bytes value) {
    copy_bytes(value, bytes_.subspan(at_ / 8));
    skip(8 * value.size());
  }

  void address(ValueName name, IpAddress& value) { area(name, value.gid); }
  void skip(std::size_t width) { at_ += width; }
  static void group(ValueName /*prefix*/) {}

 private:
  MutableBytes bytes_;
  std::size_t at_ = 0;
};

class FieldLister {
 public:
  template <typename Field>
  void field(ValueName name, Field value, unsigned /*width*/) {
    add(name, static_cast<std::uint64_t>(value));
  }

  void field(ValueName name, Psn value, unsigned width) { field(name, value.raw(), width); }

  /// In hexadecimal, without the zeros at its end.
  void area(ValueName name, Bytes value) {
    while (!value.empty() && value.back() == std::byte{}) value = value.first(value.size() - 1);
    std::string text;
    for (const std::byte byte : value) text += fmt::format("{:02x}", std::to_integer<unsigned>(byte));
    add(name, std::move(text));
  }

  void address(ValueName name, const IpAddress& value) { add(name, describe(value)); }
  static void skip(std::size_t /*width*/) {}
  void group(ValueName prefix) { prefix_ = prefix; }

  std::vector<MadField> fields;

 private:
  void add(ValueName name, MadField::Value value) {
    fields.push_back({.name = fmt::format("{}{}", prefix_, name), .value = std::move(value)});
  }

  ValueName prefix_;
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
  io.field("base_version", header.base_version, 8);
  io.field("management_class", header.management_class, 8);
  io.field("class_version", header.class_version, 8);
  io.field("method", header.method, 8);
  io.skip(32);
  io.field("transaction", header.transaction, 64);
  io.field("attribute", header.attribute, 16);
  io.skip(48);
}

void layout_ids(auto& io, auto& message) {
  io.field("sender", message.sender, 32);
  io.field("receiver", message.receiver, 32);
}

void layout(auto& io, CmPath& path) {
  io.field("local_lid", path.local_lid, 16);
  io.field("remote_lid", path.remote_lid, 16);
  io.address("local", path.local);
  io.address("remote", path.remote);
  io.field("flow_label", path.flow_label, 20);
  io.skip(6);
  io.field("rate", path.rate, 6);
  io.field("traffic_class", path.traffic_class, 8);
  io.field("hop_limit", path.hop_limit, 8);
  io.field("service_level", path.service_level, 4);
  io.field("is_subnet_local", path.is_subnet_local, 1);
  io.skip(3);
  io.field("ack_timeout", path.ack_timeout, 5);
  io.skip(3);
}

void layout(auto& io, ConnectRequest& request) {
  io.field("sender", request.sender, 32);
  io.skip(32);
  io.field("service_id", request.service_id, 64);
  io.field("guid", request.guid, 64);
  io.skip(32);
  io.field("qkey", request.qkey, 32);
  io.field("qpn", request.qpn, 24);
  io.field("responder_resources", request.responder_resources, 8);
  io.skip(24);
  io.field("initiator_depth", request.initiator_depth, 8);
  io.skip(24);
  io.field("remote_response_timeout", request.remote_response_timeout, 5);
  io.field("transport", request.transport, 2);
  io.field("flow_control", request.flow_control, 1);
  io.field("starting_psn", request.starting_psn, 24);
  io.field("local_response_timeout", request.local_response_timeout, 5);
  io.field("retry_count", request.retry_count, 3);
  io.field("pkey", request.pkey, 16);
  io.field("mtu_code", request.mtu_code, 4);
  io.skip(1);
  io.field("rnr_retry", request.rnr_retry, 3);
  io.field("max_cm_retries", request.max_cm_retries, 4);
  io.field("has_srq", request.has_srq, 1);
  io.field("extended_transport", request.extended_transport, 3);
  io.group("path_");
  layout(io, request.path);
  io.group("alternate_path_");
  layout(io, request.alternate_path);
  io.group("");
}

void layout(auto& io, Mra& ack) {
  layout_ids(io, ack);
  io.field("subject", ack.subject, 2);
  io.skip(6);
  io.field("service_timeout", ack.service_timeout, 5);
  io.skip(3);
}

void layout(auto& io, ConnectReject& reject) {
  layout_ids(io, reject);
  io.field("subject", reject.subject, 2);
  io.skip(6);
  io.field("info_size", reject.info_size, 7);
  io.skip(1);
  io.field("reason", reject.reason, 16);
  io.area("info", reject.info);
}

void layout(auto& io, ConnectReply& reply) {
  layout_ids(io, reply);
  io.field("qkey", reply.qkey, 32);
  io.field("qpn", reply.qpn, 24);
  io.skip(40);
  io.field("starting_psn", reply.starting_psn, 24);
  io.skip(8);
  io.field("responder_resources", reply.responder_resources, 8);
  io.field("initiator_depth", reply.initiator_depth, 8);
  io.field("ack_delay", reply.ack_delay, 5);
  io.field("failover", reply.failover, 2);
  io.field("flow_control", reply.flow_control, 1);
  io.field("rnr_retry", reply.rnr_retry, 3);
  io.field("has_srq", reply.has_srq, 1);
  io.skip(4);
  io.field("guid", reply.guid, 64);
}

void layout(auto& io, ReadyToUse& ready) { layout_ids(io, ready); }

void layout(auto& io, DisconnectRequest& request) {
  layout_ids(io, request);
  io.field("receiver_qpn", request.receiver_qpn, 24);
  io.skip(8);
}

void layout(auto& io, DisconnectReply& reply) { layout_ids(io, reply); }

void layout(auto& io, SidrRequest& request) {
  io.field("sender", request.sender, 32);
  io.field("pkey", request.pkey, 16);
  io.skip(16);
  io.field("service_id", request.service_id, 64);
}

void layout(auto& io, SidrReply& reply) {
  io.field("receiver", reply.receiver, 32);
  io.field("status", reply.status, 8);
  io.field("info_size", reply.info_size, 8);
  io.skip(16);
  io.field("qpn", reply.qpn, 24);
  io.skip(8);
  io.field("service_id", reply.service_id, 64);
  io.field("qkey", reply.qkey, 32);
  io.area("info", reply.info);
}

void layout_message(auto& io, auto& message) {
  layout(io, message);
  io.area("private_data", message.private_data);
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

std::string_view Mad::name() const {
  constexpr std::array<std::string_view, std::variant_size_v<CmMessage>> kNames{
      "REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"};
  return kNames.at(message.index());
}

std::vector<MadField> fields_of(Mad mad) {
  FieldLister lister;
  lister.field("transaction", mad.transaction, 64);
  std::visit([&](auto& message) { layout_message(lister, message); }, mad.message);
  return std::move(lister.fields);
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

std::string_view explain(RejectReason reason) {
  switch (reason) {
    using enum RejectReason;
    case kTimeout: return "it has given up waiting";
    case kInvalidCommId: return "it does not know that connection";
    case kNoSuchService: return "nothing listens there";
    case kInvalidTransport: return "it does not offer that transport";
    case kStaleConnection: return "it still has a connection to that QP";
    case kInvalidGid: return "the path has a wrong GID";
    case kInvalidMtu: return "it cannot use that path MTU";
    case kRefused: return "the program refused";
    case kVendorOptionNotSupported: return "it lacks a vendor option";
  }
  return "see the specification's list of reasons";
}

std::string_view explain(SidrStatus status) {
  if (status == SidrStatus::kNoSuchService) return explain(RejectReason::kNoSuchService);
  return status == SidrStatus::kRefused ? explain(RejectReason::kRefused) : "it has no QP to offer";
}

}  // namespace rocemu::wire
