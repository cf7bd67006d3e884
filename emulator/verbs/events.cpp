// Completion channels and asynchronous events.
//
// The waits here are plain reads with no lock held, so they obey O_NONBLOCK, signals and thread
// cancellation exactly as the kernel's event files do.
#include <memory>

#include "emulator/verbs/queues.hpp"

namespace rocemu::verbs {
namespace {

/// Waits for one event, and returns 0 or -1. `on_event` gets it and its object. If the daemon is gone,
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
      return stand_in() ? 0 : fail(EIO, os::DaemonGone{}.what());
    }
    if (event.type == abi::EventType::kOverflow)
      return fail(EOVERFLOW, "events were lost here, because too many were unread");
    if (event.object == abi::Handle::kNone) {
      on_event(event, nullptr);
      return 0;
    }
    // The event's own object may be gone as well.
    if (void* object = context.event_sources().report(event.object)) {
      on_event(event, object);
      return 0;
    }
  }
}

/// Flushed work would have raised an event on an armed CQ.
void* fire_an_armed_cq(Channel& channel) {
  const std::scoped_lock lock{channel.mutex};
  for (Cq* cq : channel.cqs) {
    if (cq->fire_if_armed()) return channel.home.event_sources().report(cq->id);
  }
  return nullptr;
}

bool is_about_port(ibv_event_type type) {
  return type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_GID_CHANGE;
}

void acknowledge(const auto& object, unsigned count) {
  if (!object.home.is_inherited()) object.home.event_sources().acknowledge(object.id, count);
}

}  // namespace
}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return object_from(__func__, [&] {
    Context& device = Context::of(context);
    os::UniqueFd socket;
    const abi::Handle handle = device.call(abi::CreateChannel{}, {&socket, 1}).handle;
    return adopt<Channel>(device, handle,
                          [&] { return std::make_unique<Channel>(context, handle, std::move(socket)); });
  });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) { return destroy_object<Channel>(__func__, channel); }

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Channel& ours = *static_cast<Channel*>(channel);
  const auto on_event = [&](const abi::Event& /*event*/, void* object) {
    *cq = static_cast<ibv_cq*>(object);
    *cq_context = Cq::of(*cq).cq_context;
  };
  const auto stand_in = [&] {
    void* object = fire_an_armed_cq(ours);
    if (object != nullptr) on_event({}, object);
    return object != nullptr;
  };
  return await_event(__func__, ours.home, channel->fd, ours.id, on_event, stand_in);
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) { acknowledge(Cq::of(cq), nevents); }

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  Context* home = nullptr;
  if (status_of(__func__, [&] { home = &Context::of(context); }) != 0) return -1;
  const auto on_event = [&](const abi::Event& raised, void* object) {
    *event = {.event_type = static_cast<ibv_event_type>(raised.type)};
    if (event->event_type == IBV_EVENT_CQ_ERR) {
      event->element.cq = static_cast<ibv_cq*>(object);
    } else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
      event->element.srq = static_cast<ibv_srq*>(object);
    } else if (is_about_port(event->event_type)) {
      event->element.port_num = static_cast<int>(raised.port);
    } else {
      event->element.qp = static_cast<ibv_qp*>(object);
    }
  };
  const auto stand_in = [&] {
    on_event({.type = abi::EventType::kDeviceFatal}, nullptr);
    return home->claim_fatal_event();
  };
  return await_event(__func__, *home, context->async_fd, abi::Handle::kNone, on_event, stand_in);
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (event->event_type == IBV_EVENT_CQ_ERR) {
    acknowledge(Cq::of(event->element.cq), 1);
  } else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
    acknowledge(*static_cast<Srq*>(event->element.srq), 1);
  } else if (event->event_type != IBV_EVENT_DEVICE_FATAL && !is_about_port(event->event_type)) {
    acknowledge(Qp::of(event->element.qp), 1);
  }
}
