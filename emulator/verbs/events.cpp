// Completion channels and asynchronous events.
//
// The waits here are plain reads with no lock held, so they obey O_NONBLOCK, signals and thread
// cancellation exactly as the kernel's event files do.
#include <memory>

#include "emulator/verbs/queues.hpp"

namespace rocemu::verbs {
namespace {

/// Waits for one event, and returns 0 or -1. `on_event` gets its type and object. If the daemon is gone,
/// `stand_in` may make one up, and says whether it did.
template <typename OnEvent, typename StandIn>
int await_event(std::string_view verb, Context& context, int descriptor, abi::Handle channel,
                OnEvent on_event, StandIn stand_in) {
  const auto fail = [&](int error, std::string_view reason) {
    refuse(verb, error, reason);
    return -1;
  };
  if (context.is_inherited()) return fail(EIO, Context::kInheritedReason);

  // Another thread may destroy the channel or close the device meanwhile. That ends the socket too.
  const std::shared_ptr<OpenChannels> open = context.open_channels();
  while (true) {
    abi::Event event;
    const ssize_t size = read(descriptor, &event, sizeof event);
    if (size < 0 && errno != ECONNRESET) return -1;

    const std::scoped_lock lock{open->mutex};
    if (!open->handles.contains(channel)) {
      return fail(EBADF, "the channel or the device was closed during the wait");
    }
    if (size != sizeof event) {
      context.mark_lost();
      return stand_in() ? 0 : fail(EIO, "the daemon is gone");
    }
    // The event's own object may be gone as well.
    if (void* object = context.event_sources().report(event.object)) {
      on_event(event.type, object);
      return 0;
    }
  }
}

/// Flushed work would have raised an event on an armed CQ.
void* fire_an_armed_cq(Channel& channel) {
  const std::scoped_lock lock{channel.mutex};
  for (Cq* cq : channel.cqs) {
    if (cq->fire_if_armed()) return Context::of(channel.context).event_sources().report(cq->id);
  }
  return nullptr;
}

void acknowledge(ibv_context* context, abi::Handle object, unsigned count) {
  if (!Context::of(context).is_inherited()) Context::of(context).event_sources().acknowledge(object, count);
}

}  // namespace
}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return object_from(__func__, [&] {
    auto channel = std::make_unique<Channel>();
    channel->context = context;
    channel->id = Context::of(context).call(abi::CreateChannel{}, {&channel->socket, 1}).handle;
    channel->fd = channel->socket.get();
    Context::of(context).open_channels()->add(channel->id);
    return channel;
  });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const auto handle = static_cast<std::uint32_t>(static_cast<Channel*>(channel)->id);
  return destroy_object<Channel>(__func__, abi::ObjectKind::kChannel, channel, handle);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Channel& ours = *static_cast<Channel*>(channel);
  const auto on_event = [&](abi::EventType /*type*/, void* object) {
    *cq = static_cast<ibv_cq*>(object);
    *cq_context = (*cq)->cq_context;
  };
  const auto stand_in = [&] {
    void* object = fire_an_armed_cq(ours);
    if (object != nullptr) on_event(abi::EventType::kCompletion, object);
    return object != nullptr;
  };
  return await_event(__func__, Context::of(channel->context), channel->fd, ours.id, on_event, stand_in);
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) { acknowledge(cq->context, Cq::of(cq).id, nevents); }

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const auto on_event = [&](abi::EventType type, void* object) {
    *event = {.event_type = static_cast<ibv_event_type>(type)};
    if (type == abi::EventType::kCqError) {
      event->element.cq = static_cast<ibv_cq*>(object);
    } else {
      event->element.qp = static_cast<ibv_qp*>(object);
    }
  };
  const auto stand_in = [&] {
    on_event(abi::EventType::kDeviceFatal, nullptr);
    return Context::of(context).claim_fatal_event();
  };
  return await_event(__func__, Context::of(context), context->async_fd, abi::Handle::kNone, on_event,
                     stand_in);
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (event->event_type == IBV_EVENT_CQ_ERR) {
    acknowledge(event->element.cq->context, Cq::of(event->element.cq).id, 1);
  } else if (event->event_type != IBV_EVENT_DEVICE_FATAL) {
    acknowledge(event->element.qp->context, static_cast<Qp*>(event->element.qp)->id, 1);
  }
}
