// Allocating memory windows. A bind is a send WQE, so it is in post.cpp.
#include "emulator/abi/control.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

struct VerbsMw : ibv_mw {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kMw;
  UserContext& ucontext;
};

}  // namespace

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return object_from(Verb{"ibv_alloc_mw", pd}, [&] {
    const VerbsPd& verbs_pd = VerbsPd::in_this_process(pd);
    UserContext& ucontext = verbs_pd.ucontext;
    const abi::CreatedKey created =
        ucontext.call(abi::AllocMw{.pd = verbs_pd.id(), .type = static_cast<abi::MwType>(type)});
    const ibv_mw visible{
        .context = pd->context, .pd = pd, .rkey = created.key, .handle = raw(created.handle), .type = type};
    return adopt<VerbsMw>(ucontext, created.handle, {verbs_pd.id()},
                          [&] { return std::make_unique<VerbsMw>(VerbsMw{visible, ucontext}); });
  });
}

int dealloc_mw(ibv_mw* mw) { return destroy_object<VerbsMw>("ibv_dealloc_mw", mw); }

}  // namespace rocemu::client::verbs
