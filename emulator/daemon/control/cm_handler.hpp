// Serves the rdma_cm requests of one control connection, and owns its event channels.
#pragma once

#include "emulator/daemon/control/cm_client.hpp"
#include "emulator/daemon/control/control_request.hpp"
#include "emulator/daemon/control/control_services.hpp"
#include "emulator/daemon/control/control_socket.hpp"

namespace rocemu::daemon {

class CmHandler {
 public:
  CmHandler(ControlSocket& socket, const ControlServices& services)
      : socket_{socket},
        adapters_{services.adapters},
        client_{services.cm, services.poller, services.monitor, socket.client()} {}

  /// Replies to the request, now or later, or throws the error to reply with. False if the request is not one
  /// of this handler's.
  bool serve(const ControlRequest& request);

  CmClient& client() { return client_; }
  const CmClient& client() const { return client_; }

 private:
  void open_channel(const abi::OpenCmChannel& request);

  ControlSocket& socket_;
  const Adapters& adapters_;
  CmClient client_;
};

}  // namespace rocemu::daemon
