// The state that all the cm_ids of one port share.
#pragma once

#include <functional>

#include "emulator/core/cm/mad_send_queue.hpp"
#include "emulator/core/cm/peer_index.hpp"
#include "emulator/core/cm/timers.hpp"
#include "emulator/core/transport/counters.hpp"
#include "emulator/core/transport/port_settings.hpp"

namespace rocemu::cm {

class Connection;
class IbCmId;

struct CmPort {
  const transport::PortSettings& port;
  std::uint64_t guid;
  transport::Counters& counters;
  std::function<std::uint32_t()> random;
  MadSendQueue send_queue{counters};
  Timers timers{};
  /// A REQ whose communication ID is listed here is a duplicate.
  PeerIndex<wire::CommId, IbCmId> by_remote_id{};
  /// A REQ or REP with a new ID, whose QP is listed here, shows that the older connection is stale.
  PeerIndex<wire::Qpn, Connection> by_remote_qp{};
};

}  // namespace rocemu::cm
