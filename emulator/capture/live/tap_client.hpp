// A way to exchange raw packets with one host, through a running daemon or a private one.
#pragma once

#include "emulator/os/control_client.hpp"
#include "tools/rocemu/private_daemon.hpp"
#include "wire/frame_draft.hpp"
#include "wire/packet.hpp"

namespace rocemu::command {

class TapClient {
 public:
  using Clock = std::chrono::steady_clock;

  /// Throws if the destination cannot be reached.
  explicit TapClient(const LiveTarget& target);

  wire::IpAddress source() const { return {description_.source}; }
  std::uint32_t mtu() const { return description_.mtu; }

  /// Waits while the daemon is behind. Only the route's traffic class and source port are used.
  void send(const wire::Route& route, const wire::TransportHeaders& headers, Bytes payload);
  /// Nothing if the deadline comes first.
  std::optional<wire::TransportHeaders> receive(Clock::time_point deadline);
  /// Waits until the daemon has sent everything.
  void drain();

 private:
  std::string start_daemon(const DeviceOptions& options);

  os::UniqueFd no_interruptions_;
  std::optional<PrivateDaemon> daemon_;
  os::ControlClient control_;
  abi::OpenTap::Reply description_;
  os::UniqueFd socket_;
  std::array<std::byte, wire::kMaxFrameSize> buffer_{};
};

}  // namespace rocemu::command
