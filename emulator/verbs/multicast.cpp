// Attaching UD QPs to multicast groups. RoCE has no LIDs, so that argument is ignored.
#include "emulator/verbs/queues.hpp"

using namespace rocemu;
using namespace rocemu::verbs;

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return status_of(__func__, [&] {
    live<Qp>(qp, "qp").home.call(
        abi::AttachToGroup{.qp = abi::Handle{qp->handle}, .group = std::bit_cast<abi::Gid>(*gid)});
  });
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return status_of(__func__, [&] {
    live<Qp>(qp, "qp").home.undo(
        abi::DetachFromGroup{{.qp = abi::Handle{qp->handle}, .group = std::bit_cast<abi::Gid>(*gid)}});
  });
}
