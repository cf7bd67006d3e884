// Attaching UD QPs to multicast groups. RoCE has no LIDs, so that argument is ignored.
#include "emulator/client/verbs/cq.hpp"

using namespace rocemu;
using namespace rocemu::verbs;

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return status_of(__func__, [&] {
    auto& ours = live<Qp>(qp, "qp");
    const auto group = std::bit_cast<abi::Gid>(*gid);
    ours.home.call(abi::AttachToGroup{.qp = ours.id, .group = group});
    const std::scoped_lock lock{Process::get().mutex};
    ours.groups.insert(group);
  });
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return status_of(__func__, [&] {
    auto& ours = live<Qp>(qp, "qp");
    const auto group = std::bit_cast<abi::Gid>(*gid);
    ours.home.undo(abi::DetachFromGroup{{.qp = ours.id, .group = group}});
    const std::scoped_lock lock{Process::get().mutex};
    ours.groups.erase(group);
  });
}
