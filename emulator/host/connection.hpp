// One connection to the control socket: reads its requests and answers them.
#pragma once

#include <functional>

#include "emulator/host/adapter.hpp"
#include "emulator/host/attachment.hpp"
#include "emulator/host/cm_client.hpp"
#include "emulator/host/tap_socket.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::host {

/// What a connection needs from the rest of the daemon.
struct Services {
  Adapters& adapters;
  Poller& poller;
  rdmacm::Service& cm;
  std::function<std::string(abi::Report::Subject)> report;
  std::function<void(device::Device&)> remove;
  /// Whether a process of this user may use the daemon.
  std::function<bool(uid_t)> admits;
};

class Connection {
 public:
  Connection(os::UniqueFd socket, const Services& services);

  /// Null unless the client has a device open.
  Attachment* attachment() const { return has_ended_ ? nullptr : attachment_.get(); }

  const CmClient& cm() const { return cm_; }
  pid_t pid() const { return peer_.pid; }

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
  device::Device& find_device(std::uint64_t guid) const;
  void report(const abi::Report& request);
  void open_device(const abi::OpenDevice& request, os::Message& message);
  void open_xrc_domain(const abi::OpenXrcDomain& request, const os::Message& message);
  void set_link(const abi::SetLink& request);
  void open_tap(const abi::OpenTap& request);
  Attachment& attached() const;

  void reply(Bytes body, std::span<const int> descriptors = {});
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
