// Serves the requests of one control connection that check or fail a program: its findings, its calls, and
// the end of its `rocemu run`.
#pragma once

#include <memory>

#include "emulator/abi/run.hpp"
#include "emulator/daemon/control/control_request.hpp"
#include "emulator/daemon/control/control_services.hpp"
#include "emulator/daemon/control/control_socket.hpp"

namespace rocemu::daemon {

/// Any user may make these requests. A run's id is random, and only its own processes know it.
class RunHandler {
 public:
  RunHandler(ControlSocket& socket, const ControlServices& services) : socket_{socket}, services_{services} {}

  /// Replies to the request, or throws the error to reply with. False if the request is not one of this
  /// handler's.
  bool serve(const ControlRequest& request);

 private:
  void handle(const abi::OpenRuledCalls& request);
  void handle(const abi::JudgeCall& request);
  void handle(const abi::ReportToRun& request);
  void handle(const abi::FinishRun& request);
  /// The task can outlast this handler, so it checks `lifetime` before it replies.
  IncrementalTask finish(abi::RunId run, std::weak_ptr<const void> lifetime);

  ControlSocket& socket_;
  const ControlServices& services_;
};

}  // namespace rocemu::daemon
