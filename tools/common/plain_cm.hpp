// Conveniences for programs on plain librdmacm.
#pragma once

#include <rdma/rdma_cma.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <vector>

namespace rocemu::clients {

/// An IPv4 or IPv6 address with a port.
class Address {
 public:
  /// The host is numeric. Throws `UsageError`.
  Address(std::string host, std::uint16_t port);

  Address with_port(std::uint16_t port) const { return {host_, port}; }
  bool is_ipv6() const { return storage_.ss_family == AF_INET6; }
  /// 4 or 16 bytes, in network order.
  std::span<const std::byte> ip() const;
  std::string name() const;
  sockaddr* raw() { return reinterpret_cast<sockaddr*>(&storage_); }

 private:
  std::string host_;
  std::uint16_t port_;
  sockaddr_storage storage_{};
};

struct CmDeleter {
  void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
  /// Also disconnects, and destroys the id's QP.
  void operator()(rdma_cm_id* id) const;
};
using OwnedCmId = std::unique_ptr<rdma_cm_id, CmDeleter>;

/// A copy of an event that has been acknowledged, so that its id can be destroyed at any time.
struct AckedCmEvent {
  rdma_cm_event_type type{};
  int status = 0;
  rdma_cm_id* id = nullptr;
  /// Owns `id` if the event is a connect request.
  OwnedCmId request;
  /// The data is padded with zeros, since the CM message does not carry its length.
  std::vector<std::byte> private_data;
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;

  bool found_no_listener() const;
  /// What went wrong, in words.
  std::string failure() const;
};

class CmEventChannel {
 public:
  explicit CmEventChannel(rdma_port_space port_space = RDMA_PS_TCP);

  /// Both throw `UsageError` for an address that cannot be used.
  OwnedCmId listen(Address local);
  /// Starts to resolve the address. An event follows.
  OwnedCmId resolve(std::optional<Address> local, Address remote);

  /// Does not block.
  std::optional<AckedCmEvent> next_event();
  int descriptor() const { return channel_->fd; }

 private:
  OwnedCmId create_id();

  std::unique_ptr<rdma_event_channel, CmDeleter> channel_;
  rdma_port_space port_space_;
};

/// Throws if a call of librdmacm has failed. Those calls return -1 and set errno.
inline void check_cm(int result, const char* call) {
  if (result != 0) throw std::system_error{errno, std::generic_category(), call};
}

void resolve_route(rdma_cm_id* id);

/// The most that a connection asks for. The defaults are as many as there can be.
struct ConnectionLimits {
  int reads_and_atomics = 128;
  std::uint8_t retry_count = 7;
  std::uint8_t rnr_retry_count = 7;
};

void request_connection(rdma_cm_id* id, std::span<const std::byte> private_data,
                        const ConnectionLimits& limits = {});
void accept_connection(const AckedCmEvent& request, std::span<const std::byte> private_data,
                       const ConnectionLimits& limits = {});

}  // namespace rocemu::clients
