// Memory windows. Binding one is work on a send queue.
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/pd.hpp"

namespace rocemu::verbs {
namespace {

struct Mw : ibv_mw {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kMw;
  Context& home;
};

}  // namespace

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return object_from("ibv_alloc_mw", [&] {
    const Pd& domain = Pd::in_this_process(pd);
    const abi::CreatedKey created =
        domain.device().call(abi::AllocMw{.pd = domain.id(), .type = static_cast<abi::MwType>(type)});
    const ibv_mw visible{
        .context = pd->context, .pd = pd, .rkey = created.key, .handle = raw(created.handle), .type = type};
    return adopt<Mw>(domain.device(), created.handle, {domain.id()},
                     [&] { return std::make_unique<Mw>(Mw{visible, domain.device()}); });
  });
}

int dealloc_mw(ibv_mw* mw) { return destroy_object<Mw>("ibv_dealloc_mw", mw); }

}  // namespace rocemu::verbs
