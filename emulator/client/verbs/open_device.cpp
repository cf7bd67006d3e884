// The `ibv_context` that a program holds, and the connection that stands behind it in this process.
#include <fcntl.h>

#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/common/process_state.hpp"

namespace rocemu::verbs {
namespace {

struct OpenDevice : verbs_context {
  static OpenDevice& of(ibv_context* context) {
    std::byte* start = reinterpret_cast<std::byte*>(context) - offsetof(verbs_context, context);
    return *static_cast<OpenDevice*>(reinterpret_cast<verbs_context*>(start));
  }

  /// The caller holds the process's lock, so that no fork copies a connection that the child does not know
  /// to close.
  void connect(Process& process) {
    auto connected = std::make_unique<Context>(Device::of(context.device));
    if (Context* inherited = current.load()) connected->take_over_async_descriptor(*inherited);
    for (Context* older : process.contexts) older->note_descriptors_of(*connected);
    process.contexts.insert(connected.get());
    context.async_fd = connected->async_events().unchecked().get();
    // Nothing takes commands, but programs duplicate this before they find out that importing is refused.
    context.cmd_fd = context.async_fd;
    current.store(connected.release());
  }

  /// One that is inherited is never freed, since the inherited objects refer to it.
  std::atomic<Context*> current = nullptr;
};

}  // namespace

const abi::OpenDevice::Reply& Context::facts_of(ibv_context* context) {
  return OpenDevice::of(context).current.load()->facts_;
}

Context& Context::of(ibv_context* context) {
  OpenDevice& device = OpenDevice::of(context);
  if (device.current.load()->is_inherited()) {
    Process& process = Process::get();
    const std::scoped_lock lock{process.mutex};
    if (device.current.load()->is_inherited()) device.connect(process);
  }
  return *device.current.load();
}

}  // namespace rocemu::verbs

using namespace rocemu::verbs;

ibv_context* ibv_open_device(ibv_device* device) {
  OpenDevice* opened = object_from(__func__, [&] {
    auto created = std::make_unique<OpenDevice>();
    created->sz = sizeof(verbs_context);
    created->context.device = device;
    created->context.num_comp_vectors = 1;
    created->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    install_operations(*created);

    Process& process = Process::get();
    const std::scoped_lock lock{process.mutex};
    created->connect(process);
    return created;
  });
  return opened != nullptr ? &opened->context : nullptr;
}

int ibv_close_device(ibv_context* context) {
  OpenDevice& device = OpenDevice::of(context);
  Context& open = *device.current.load();
  if (open.is_inherited()) return 0;
  open.open_channels()->clear();
  // The answer promises that no region is touched again. With no daemon, that holds anyway.
  if (!open.is_lost()) status_of(__func__, [&] { open.call(rocemu::abi::CloseDevice{}); });
  return sign_of(__func__, [&] {
    Process& process = Process::get();
    const std::scoped_lock lock{process.mutex};
    process.contexts.erase(&open);
    std::erase_if(process.objects, [&](const auto& object) { return object.second.home == &open; });
    delete &open;
    delete &device;
  });
}
