// Serves the requests of one control connection that only read the daemon's state: its ports, and the
// reports.
#pragma once

#include <cstddef>
#include <memory>

#include "emulator/daemon/control/control_request.hpp"
#include "emulator/daemon/control/control_services.hpp"
#include "emulator/daemon/control/control_socket.hpp"

namespace rocemu::daemon {

class QueryHandler {
 public:
  QueryHandler(ControlSocket& socket, const ControlServices& services)
      : socket_{socket}, services_{services} {}

  /// Replies to the request, now or later, or throws the error to reply with. False if the request is not one
  /// of this handler's.
  bool serve(const ControlRequest& request);

 private:
  void list_ports(const abi::ListPorts& request);
  void find_devices(const abi::FindDevices& request);
  void start_report(const abi::Report& request);
  /// The task can outlast this handler, so it checks `lifetime` each time that it is resumed.
  IncrementalTask send_report(abi::Report request, std::size_t heap_bytes,
                              std::weak_ptr<const void> lifetime);

  ControlSocket& socket_;
  const ControlServices& services_;
};

}  // namespace rocemu::daemon
