// Exchanges raw packets with one host, through a port of a running daemon.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string>

#include "emulator/os/control_client.hpp"
#include "wire/frame_draft.hpp"

namespace rocemu::live {

class TapClient {
 public:
  using Clock = std::chrono::steady_clock;

  /// Throws if the destination cannot be reached.
  TapClient(const std::string& daemon_socket, const abi::OpenTap& request);

  const abi::OpenTap::Reply& description() const { return description_; }
  wire::IpAddress source() const { return {description_.source}; }
  std::uint32_t mtu() const { return description_.mtu; }

  /// Waits while the daemon is behind. Only the route's traffic class and source port are used.
  void send(const wire::Route& route, const wire::TransportHeaders& headers, Bytes payload);
  void send_frame(Bytes frame) const;
  // Both give nothing if the deadline comes first. A frame stays valid until the next call.
  std::optional<wire::TransportHeaders> receive(Clock::time_point deadline);
  std::optional<Bytes> receive_frame(Clock::time_point deadline);
  /// Waits until the daemon has sent everything.
  void drain();

 private:
  os::ControlClient control_;
  abi::OpenTap::Reply description_;
  os::UniqueFd socket_;
  std::array<std::byte, wire::kMaxFrameSize> buffer_{};
};

}  // namespace rocemu::live
