#include "emulator/client/verbs/open_device.hpp"

#include "emulator/abi/control.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/device_list.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/verbs_state.hpp"

namespace rocemu::client::verbs {
namespace {

struct VerbsContext : verbs_context {
  static VerbsContext& of(ibv_context* context) {
    std::byte* start = reinterpret_cast<std::byte*>(context) - offsetof(verbs_context, context);
    return *static_cast<VerbsContext*>(reinterpret_cast<verbs_context*>(start));
  }

  /// The caller holds `process_mutex`, so that no fork copies a socket that the child does not know to close.
  void connect(VerbsState& state) {
    auto connected = std::make_unique<UserContext>(VerbsDevice::of(context.device));
    if (UserContext* inherited = current.load()) connected->take_over_async_descriptor(*inherited);
    for (UserContext* older : state.contexts) older->note_descriptors_of(*connected);
    state.contexts.insert(connected.get());
    context.async_fd = connected->async_events().unchecked().get();
    // There is no command file. But programs duplicate `cmd_fd` before they find out that importing a device
    // is not supported.
    context.cmd_fd = context.async_fd;
    current.store(connected.release());
  }

  /// An inherited `UserContext` is replaced but never freed, since the inherited objects refer to it.
  std::atomic<UserContext*> current = nullptr;
};

}  // namespace

const abi::OpenDevice::Reply& device_info_of(ibv_context* context) {
  return VerbsContext::of(context).current.load()->device_info();
}

UserContext& ucontext_of(ibv_context* context) {
  VerbsContext& device = VerbsContext::of(context);
  if (device.current.load()->is_inherited()) {
    const Locked<VerbsState> process;
    if (device.current.load()->is_inherited()) device.connect(*process);
  }
  return *device.current.load();
}

}  // namespace rocemu::client::verbs

using namespace rocemu::client;
using namespace rocemu::client::verbs;

ibv_context* ibv_open_device(ibv_device* device) {
  forget_call_rules();
  check::Checker::start_if_wanted();
  VerbsContext* opened = object_from(Verb{__func__, device}, [&] {
    auto created = std::make_unique<VerbsContext>();
    created->sz = sizeof(verbs_context);
    created->context.device = device;
    created->context.num_comp_vectors = 1;
    created->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    install_operations(*created);

    const Locked<VerbsState> process;
    created->connect(*process);
    return created;
  });
  if (opened == nullptr) return nullptr;
  if (check::Checker* checker = check::Checker::get())
    checker->note_created(&opened->context, "device", *opened->current.load());
  return &opened->context;
}

int ibv_close_device(ibv_context* context) {
  return zero_or_minus_one(Verb{__func__, context}, [&] {
    VerbsContext& device = VerbsContext::of(context);
    UserContext& open = *device.current.load();
    if (open.is_inherited()) return;
    if (check::Checker* checker = check::Checker::get()) checker->note_closing(context, open);
    open.open_channels()->clear();
    // The daemon's reply promises that no MR is touched again. With no daemon, that holds anyway.
    if (!open.is_lost())
      rocemu::client::errno_from("ibv_close_device", [&] { open.call(rocemu::abi::CloseDevice{}); });
    {
      const Locked<VerbsState> process;
      process->contexts.erase(&open);
      std::erase_if(process->objects, [&](const auto& object) { return object.second.ucontext == &open; });
      delete &open;
    }
    delete_object(&device, context);
  });
}
