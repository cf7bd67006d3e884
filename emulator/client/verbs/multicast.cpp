// Attaching UD QPs to multicast groups. RoCE has no LIDs, so that argument is ignored.

#include "emulator/client/common/process_state.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/verb.hpp"

using namespace rocemu;
using namespace rocemu::client;
using namespace rocemu::client::verbs;

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return errno_from(Verb{__func__, qp}, [&] {
    auto& ours = validated<VerbsQp>(qp, "qp");
    const auto group = std::bit_cast<abi::Gid>(*gid);
    ours.ucontext.call(abi::AttachToGroup{.qp = ours.id, .group = group});
    const std::scoped_lock lock{process_mutex()};
    ours.groups.insert(group);
  });
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return errno_from(Verb{__func__, qp}, [&] {
    auto& ours = validated<VerbsQp>(qp, "qp");
    const auto group = std::bit_cast<abi::Gid>(*gid);
    ours.ucontext.undo(abi::DetachFromGroup{{.qp = ours.id, .group = group}});
    const std::scoped_lock lock{process_mutex()};
    ours.groups.erase(group);
  });
}
