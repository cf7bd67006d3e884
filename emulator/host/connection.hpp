// One connection to the control socket: reads its requests and answers them.
#pragma once

#include <functional>

#include "emulator/host/adapter.hpp"
#include "emulator/host/attachment.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::host {

/// What a connection needs from the rest of the daemon.
struct Services {
  Adapters& adapters;
  Poller& poller;
  std::function<std::string(abi::Report::Subject)> report;
  /// Whether a process of this user may use the daemon.
  std::function<bool(uid_t)> admits;
};

class Connection {
 public:
  Connection(os::UniqueFd socket, const Services& services);

  /// Null unless the client has a device open.
  Attachment* attachment() const { return has_ended_ ? nullptr : attachment_.get(); }

  bool has_ended() const { return has_ended_; }
  /// Once the connection has ended: frees some of the client's objects, and returns true if none is left.
  bool dismantle(std::size_t budget) { return !attachment_ || attachment_->context().dismantle(budget); }

 private:
  void on_readable();
  void dispatch(os::Message& message);
  void end();

  template <abi::Request Request>
  void pass_to_context(Bytes body);
  void list_devices();
  void report(const abi::Report& request);
  void open_device(const abi::OpenDevice& request, os::Message& message);
  Attachment& attached() const;

  void reply(Bytes body, std::span<const int> descriptors = {});
  void reply_with(const os::UniqueFd& descriptor);
  void refuse(int error, std::string_view reason);

  os::UniqueFd socket_;
  const Services& services_;
  ucred peer_;
  std::unique_ptr<Attachment> attachment_;
  bool has_ended_ = false;
  Poller::Watch watch_;
};

}  // namespace rocemu::host
