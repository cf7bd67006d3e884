// Serves the requests of one control connection that inject faults, or that show other clients' traffic.
#pragma once

#include <memory>
#include <string_view>

#include "emulator/abi/admin.hpp"
#include "emulator/daemon/control/control_request.hpp"
#include "emulator/daemon/control/control_services.hpp"
#include "emulator/daemon/control/control_socket.hpp"
#include "emulator/daemon/monitor/tap_socket.hpp"

namespace rocemu::daemon {

/// Only root and the daemon's own user may make these requests. The exception is a trace with no kinds, which
/// shows a process only the failures of its own descendants.
class AdminHandler {
 public:
  AdminHandler(ControlSocket& socket, const ControlServices& services)
      : socket_{socket}, services_{services} {}

  /// Replies to the request, now or later, or throws the error to reply with. False if the request is not one
  /// of this handler's.
  bool serve(const ControlRequest& request);

  std::size_t descriptors_held() const { return tap_ ? 1 : 0; }
  void close_tap() { tap_.reset(); }

 private:
  /// `action` ends the error's sentence.
  void require_operator(std::string_view action) const;

  void handle(const abi::KillQp& request);
  void handle(const abi::BreakCq& request);
  void handle(const abi::RemoveDevice& request);
  void handle(const abi::SetLink& request);
  void handle(const abi::AddDevice& request);
  void handle(const abi::OpenNode& request);
  void handle(const abi::AddRules& request);
  void handle(const abi::ClearRules& request);
  void handle(const abi::StopCapture& request);
  void handle(const abi::OpenTrace& request);
  void handle(const abi::OpenTap& request);
  void start_capture(const abi::StartCapture& request, const SharedDescriptors& passed);

  ControlSocket& socket_;
  const ControlServices& services_;
  std::unique_ptr<TapSocket> tap_;
};

}  // namespace rocemu::daemon
