// Completion channels and asynchronous events.
//
// The waits here are plain reads with no lock held, so they obey O_NONBLOCK, signals and thread
// cancellation exactly as the kernel's event files do.
#include <memory>

#include "emulator/verbs/queues.hpp"

namespace rocemu::verbs {
namespace {

enum class Outcome : std::uint8_t { kEvent, kDaemonGone, kFailed };

struct Reading {
  Outcome outcome{};
  abi::EventType type{};
  void* object = nullptr;
};

Reading next_event(std::string_view verb, Context& context, int descriptor) {
  if (context.is_inherited()) {
    refuse(verb, EIO, Context::kInheritedReason);
    return {.outcome = Outcome::kFailed};
  }
  while (true) {
    abi::Event event;
    const ssize_t size = read(descriptor, &event, sizeof event);
    if (size < 0 && errno != ECONNRESET) return {.outcome = Outcome::kFailed};
    if (size != sizeof event) {
      context.mark_lost();
      return {.outcome = Outcome::kDaemonGone};
    }
    // Another thread may have destroyed the object since the read.
    if (void* object = context.event_sources().report(event.object))
      return {Outcome::kEvent, event.type, object};
  }
}

/// Flushed work would have raised an event on an armed CQ.
ibv_cq* stand_in_event(Channel& channel) {
  const std::scoped_lock lock{channel.mutex};
  for (Cq* cq : channel.cqs) {
    if (cq->fire_if_armed())
      return static_cast<ibv_cq*>(Context::of(channel.context).event_sources().report(cq->id));
  }
  refuse("ibv_get_cq_event", EIO, "the daemon is gone");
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
    return channel;
  });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const auto handle = static_cast<std::uint32_t>(static_cast<Channel*>(channel)->id);
  return destroy_object<Channel>(__func__, abi::ObjectKind::kChannel, channel, handle);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const Reading reading = next_event(__func__, Context::of(channel->context), channel->fd);
  ibv_cq* source = reading.outcome == Outcome::kDaemonGone ? stand_in_event(*static_cast<Channel*>(channel))
                                                           : static_cast<ibv_cq*>(reading.object);
  if (source == nullptr) return -1;
  *cq = source;
  *cq_context = source->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) { acknowledge(cq->context, Cq::of(cq).id, nevents); }

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const Reading reading = next_event(__func__, Context::of(context), context->async_fd);
  if (reading.outcome == Outcome::kFailed) return -1;
  if (reading.outcome == Outcome::kDaemonGone) {
    if (!Context::of(context).claim_fatal_event()) {
      refuse(__func__, EIO, "the daemon is gone");
      return -1;
    }
    *event = {.event_type = IBV_EVENT_DEVICE_FATAL};
    return 0;
  }
  event->event_type = static_cast<ibv_event_type>(reading.type);
  if (reading.type == abi::EventType::kCqError) {
    event->element.cq = static_cast<ibv_cq*>(reading.object);
  } else {
    event->element.qp = static_cast<ibv_qp*>(reading.object);
  }
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (event->event_type == IBV_EVENT_CQ_ERR) {
    acknowledge(event->element.cq->context, Cq::of(event->element.cq).id, 1);
  } else if (event->event_type != IBV_EVENT_DEVICE_FATAL) {
    acknowledge(event->element.qp->context, static_cast<Qp*>(event->element.qp)->id, 1);
  }
}
