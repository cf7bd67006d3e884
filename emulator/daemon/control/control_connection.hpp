// One client of the control socket. It checks each request's header, passes the request to the handler for
// its kind, and frees what the handlers hold once the client has gone.
#pragma once

#include <cstddef>
#include <memory>

#include "emulator/daemon/control/admin_handler.hpp"
#include "emulator/daemon/control/cm_handler.hpp"
#include "emulator/daemon/control/control_services.hpp"
#include "emulator/daemon/control/control_socket.hpp"
#include "emulator/daemon/control/query_handler.hpp"
#include "emulator/daemon/control/run_handler.hpp"
#include "emulator/daemon/control/verbs_handler.hpp"

namespace rocemu::daemon {

/// A connection goes in three stages, so that none stalls the engine: `end` cuts the client off, `examine`
/// shows its QPs to the monitor, and `dismantle` frees its objects.
class ControlConnection final : private ControlSocket::Receiver {
 public:
  ControlConnection(std::shared_ptr<const os::UniqueFd> socket, ClientIdentity client,
                    const ControlServices& services);

  const ClientIdentity& owner() const { return socket_.client(); }
  /// Null unless the client has a device open.
  ClientContext* client_context() const { return socket_.is_open() ? verbs_.context() : nullptr; }
  bool had_device() const { return verbs_.context() != nullptr; }
  const CmClient& cm() const { return cm_.client(); }
  std::size_t descriptors_held() const;
  /// True while a request waits for the client's posted WQEs to be executed first.
  bool has_deferred_request() const { return socket_.is_open() && verbs_.is_deferring(); }

  /// To the client, this looks like the daemon's death.
  void end() override;
  /// The client has gone, and the monitor has not yet seen all its QPs.
  bool awaits_examination() const;
  void examine(std::size_t budget);
  /// Whether `dismantle` has work. A live client leaves some too, when it closes a channel or frees a large
  /// ring.
  bool has_leftovers() const;
  /// Frees up to `budget` objects. True if the connection has ended, and nothing is left of it.
  bool dismantle(std::size_t budget);

 private:
  bool defers(Bytes message) override { return verbs_.defers(message); }
  void receive(Bytes message, const SharedDescriptors& passed) override;

  const ControlServices& services_;
  ControlSocket socket_;
  bool has_shown_key_ = false;
  VerbsHandler verbs_{socket_, services_};
  AdminHandler admin_{socket_, services_};
  CmHandler cm_{socket_, services_};
  QueryHandler queries_{socket_, services_};
  RunHandler run_{socket_, services_};
};

}  // namespace rocemu::daemon
