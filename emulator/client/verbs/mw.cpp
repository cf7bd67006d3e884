// Memory windows. Binding one is work on a send queue.
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/operations.hpp"

namespace rocemu::verbs {
namespace {

struct Window : ibv_mw {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kWindow;
  Context& home;
};

}  // namespace

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  return object_from("ibv_alloc_mw", [&] {
    const Domain& domain = Domain::in_this_process(pd);
    const abi::CreatedKey created = domain.device().call(
        abi::CreateWindow{.domain = domain.id(), .type = static_cast<abi::WindowType>(type)});
    const ibv_mw visible{
        .context = pd->context, .pd = pd, .rkey = created.key, .handle = raw(created.handle), .type = type};
    return adopt<Window>(domain.device(), created.handle, {domain.id()},
                         [&] { return std::make_unique<Window>(Window{visible, domain.device()}); });
  });
}

int dealloc_mw(ibv_mw* mw) { return destroy_object<Window>("ibv_dealloc_mw", mw); }

}  // namespace rocemu::verbs
