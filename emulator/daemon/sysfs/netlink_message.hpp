// One netlink message, being read or being written. This is a thin wrapper on libnl.
#pragma once

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <rdma/rdma_netlink.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::sysfs {

using Datagram = std::vector<std::byte>;

/// Nothing in a request is trusted. An attribute that is missing or too short throws EINVAL.
class NetlinkRequest {
 public:
  /// The whole message must lie behind its header, and must outlive the request.
  explicit NetlinkRequest(nlmsghdr& header) : header_{header} {
    nlmsg_parse(&header, 0, attributes_.data(), RDMA_NLDEV_ATTR_MAX - 1, nullptr);
  }

  const nlmsghdr& header() const { return header_; }
  bool is_dump() const { return (header_.nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP; }
  bool has(rdma_nldev_attr type) const { return attributes_.at(type) != nullptr; }

  std::string text(rdma_nldev_attr type) const {
    const auto* start = static_cast<const char*>(nla_data(required(type, 0)));
    return {start, strnlen(start, static_cast<std::size_t>(nla_len(required(type, 0))))};
  }
  std::uint32_t number(rdma_nldev_attr type) const {
    return nla_get_u32(required(type, sizeof(std::uint32_t)));
  }
  std::uint8_t byte(rdma_nldev_attr type) const { return nla_get_u8(required(type, 1)); }

 private:
  const nlattr* required(rdma_nldev_attr type, int size) const {
    if (!has(type) || nla_len(attributes_.at(type)) < size)
      throw abi::ErrnoError{EINVAL, "attribute " + std::to_string(type) + " is missing or too short"};
    return attributes_.at(type);
  }

  const nlmsghdr& header_;
  std::array<nlattr*, RDMA_NLDEV_ATTR_MAX> attributes_{};
};

class NetlinkReply {
 public:
  /// libmnl, and so the `rdma` tool, reads no more at a time.
  static constexpr std::size_t kMostBytes = 4096;

  /// The reply has the sequence number and the port of the request.
  NetlinkReply(const nlmsghdr& request, int type, int flags)
      : message_{nlmsg_alloc_size(kMostBytes), nlmsg_free} {
    check(message_ &&
          nlmsg_put(message_.get(), request.nlmsg_pid, request.nlmsg_seq, type, 0, flags) != nullptr);
  }

  /// Adds to the message's own body, which comes before any attribute.
  template <typename Body>
  void append(Body body) {
    check(nlmsg_append(message_.get(), &body, sizeof body, NLMSG_ALIGNTO) == 0);
  }

  void put_text(int type, const std::string& text) {
    check(nla_put_string(message_.get(), type, text.c_str()) == 0);
  }
  /// The caller names the value's type, since that decides the attribute's size.
  template <typename Value>
  void put(int type, const std::type_identity_t<Value>& value) {
    check(nla_put(message_.get(), type, sizeof value, &value) == 0);
  }
  /// What `fill` adds becomes the attribute's contents.
  template <typename Fill>
  void nest(int type, Fill fill) {
    const std::uint32_t length_before = nlmsg_hdr(message_.get())->nlmsg_len;
    nlattr* const start = nla_reserve(message_.get(), type, 0);
    if (start == nullptr) throw too_large();
    fill();
    start->nla_len = static_cast<std::uint16_t>(nlmsg_hdr(message_.get())->nlmsg_len - length_before);
  }

  Datagram bytes() const {
    const auto* start = reinterpret_cast<const std::byte*>(nlmsg_hdr(message_.get()));
    return {start, start + nlmsg_hdr(message_.get())->nlmsg_len};
  }

 private:
  static abi::ErrnoError too_large() { return abi::ErrnoError{EMSGSIZE, "the reply is too large"}; }
  static void check(bool has_room) {
    if (!has_room) throw too_large();
  }

  std::unique_ptr<nl_msg, void (*)(nl_msg*)> message_;
};

}  // namespace rocemu::sysfs
