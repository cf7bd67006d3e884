// Serves the verbs requests of one control connection, and owns the context of the device that it opens.
#pragma once

#include <memory>

#include "emulator/daemon/control/client_context.hpp"
#include "emulator/daemon/control/control_request.hpp"
#include "emulator/daemon/control/control_services.hpp"
#include "emulator/daemon/control/control_socket.hpp"

namespace rocemu::daemon {

class VerbsHandler {
 public:
  VerbsHandler(ControlSocket& socket, const ControlServices& services)
      : socket_{socket}, services_{services} {}

  /// Replies to the request, now or later, or throws the error to reply with. False if the request is not one
  /// of this handler's.
  bool serve(const ControlRequest& request);

  /// Null until the client has opened a device.
  ClientContext* context() const { return context_.get(); }

  /// Whether the engine should first execute the WQEs that the client posted before it sent this message.
  bool defers(Bytes message);
  bool is_deferring() const { return turns_deferred_ > 0; }

 private:
  /// Throws if the client has no device open.
  ClientContext& opened() const;
  void share_waiters() const;
  bool stops_busy_qp(Bytes message) const;

  void handle(const abi::GetArena& request);
  void handle(const abi::CreateChannel& request);
  void handle(const abi::ModifyQp& request);
  void handle(const abi::CreateAh& request);
  void handle(const abi::Destroy& request);
  // These come with a descriptor of any file, so whatever may reach a file system runs on a helper thread.
  void handle(const abi::OpenDevice& request, const SharedDescriptors& passed);
  void handle(const abi::OpenXrcDomain& request, const SharedDescriptors& passed);
  void handle(const abi::MapMr& request, const SharedDescriptors& passed);

  ControlSocket& socket_;
  const ControlServices& services_;
  std::unique_ptr<ClientContext> context_;
  unsigned turns_deferred_ = 0;
};

}  // namespace rocemu::daemon
