// One connection to the control socket: reads its requests and answers them.
#pragma once

#include <cstring>
#include <functional>

#include "emulator/abi/refusal.hpp"
#include "emulator/host/adapter.hpp"
#include "emulator/host/attachment.hpp"
#include "emulator/host/cm_client.hpp"
#include "emulator/host/live_capture.hpp"
#include "emulator/host/tap_socket.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::host {

/// What a connection needs from the rest of the daemon.
struct Services {
  Adapters& adapters;
  Poller& poller;
  rdmacm::Service& cm;
  faults::RuleSet& rules;
  LiveCapture& capture;
  Monitor& monitor;
  MappingBudget& mappings;
  bool maps_private;
  std::function<std::string(const abi::Report&, uid_t viewer)> report;
  std::function<void(device::Device&)> remove;
  /// Whether a process of this user may use the daemon.
  std::function<bool(uid_t)> admits;
  /// Throws a refusal if that process has its share of descriptors. The count is of the connection that asks.
  std::function<void(pid_t, std::size_t)> require_room;
};

/// Throws a refusal if the bytes are too few or too many.
template <abi::Message T>
T decode(Bytes bytes) {
  if (bytes.size() != sizeof(T)) throw abi::Refusal{EPROTO, "a control message has the wrong size"};
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

class Connection {
 public:
  Connection(os::UniqueFd socket, const Services& services);

  /// Null unless the client has a device open.
  Attachment* attachment() const { return has_ended_ ? nullptr : attachment_.get(); }

  const CmClient& cm() const { return cm_; }
  Owner owner() const { return {peer_.pid, peer_.uid}; }
  std::size_t descriptors_held() const;

  /// The client finds its daemon gone.
  void end();
  bool has_leftovers() const { return has_ended_ || cm_.has_closed_channels(); }
  /// Frees some of those. True if the connection has ended, and nothing is left of it.
  bool dismantle(std::size_t budget);

 private:
  void on_readable();
  bool lets_posted_work_go_first();
  void dispatch(os::Message& message);

  template <abi::Request Request>
  void pass_to_context(Bytes body);
  template <abi::Request Request>
  void pass_to_cm(Bytes body);
  void list_ports();
  void report(const abi::Report& request);
  void open_device(const abi::OpenDevice& request, os::Message& message);
  void open_xrc_domain(const abi::OpenXrcDomain& request, const os::Message& message);
  template <abi::Request Request>
  void pass_with_path(const Request& request, const abi::AddressVector& path, abi::Handle qp);

  // What only an operator may ask for: connection_steering.cpp
  void steer(abi::RequestType type, Bytes body, const os::Message& message);
  void add_rules(const abi::AddRules& request);
  void clear_rules(const abi::ClearRules& request);
  void start_capture(const abi::StartCapture& request, const os::Message& message);
  void open_trace(const abi::OpenTrace& request);
  void open_tap(const abi::OpenTap& request);
  void require_operator(std::string_view deed) const;

  Attachment& attached() const;

  void reply(Bytes body, std::span<const int> descriptors = {});
  void reply_done() { reply(os::bytes_of(abi::Done{})); }
  void reply_with(const os::UniqueFd& descriptor);
  void refuse(int error, std::string_view reason);

  os::UniqueFd socket_;
  const Services& services_;
  ucred peer_;
  std::unique_ptr<Attachment> attachment_;
  std::unique_ptr<TapSocket> tap_;
  CmClient cm_;
  bool has_ended_ = false;
  bool has_put_request_off_ = false;
  Poller::Watch watch_;
};

}  // namespace rocemu::host
