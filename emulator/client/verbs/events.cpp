// Completion channels and asynchronous events.
//
// The waits here are plain reads with no lock held, so they obey O_NONBLOCK, signals and thread
// cancellation exactly as the kernel's event files do.
#include <fcntl.h>
#include <poll.h>

#include <csignal>
#include <memory>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/check/cq_perturbation.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/verbs/comp_channel.hpp"
#include "emulator/client/verbs/cq.hpp"
#include "emulator/client/verbs/event_sources.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_channels.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/srq.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/wq.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::verbs {
namespace {

constexpr const char* kClosedDuringWait = "the channel or the device was closed during the wait";

/// A copy of what a wait needs from its channel, since another thread may destroy the channel meanwhile.
struct EventFile {
  abi::Handle channel{};
  int descriptor = -1;
  os::FileIdentity identity;

  bool is_intact() const { return os::FileIdentity::of(descriptor) == identity; }
};

/// Waits for one event, and returns 0 or -1. `on_event` gets it and its object. If the daemon is gone,
/// `synthesize` may make one up, and says whether it did.
template <typename OnEvent, typename Synthesize>
int await_event(std::string_view verb, UserContext& ucontext, const EventFile& file, OnEvent on_event,
                Synthesize synthesize) {
  const auto fail = [&](int error, std::string_view reason) {
    fail_call(verb, error, reason);
    return -1;
  };
  if (ucontext.is_inherited()) return fail(EIO, UserContext::kInheritedReason);

  if (check::Checker* checker = check::Checker::get())
    checker->note_wait(/*blocks=*/file.channel != abi::Handle::kNone);
  // Another thread may destroy the channel or close the device meanwhile. That ends the socket too.
  const std::shared_ptr<OpenChannels> open = ucontext.open_channels();
  while (true) {
    if (!file.is_intact()) {
      return fail(EBADF, "the program has closed or replaced descriptor " + std::to_string(file.descriptor) +
                             ", on which the events arrive");
    }
    abi::Event event;
    const ssize_t size = read(file.descriptor, &event, sizeof event);
    if (size < 0 && errno != ECONNRESET) return -1;

    const std::scoped_lock lock{open->mutex};
    if (!open->handles.contains(file.channel)) return fail(EBADF, kClosedDuringWait);
    if (size != sizeof event) {
      ucontext.mark_lost();
      const abi::ErrnoError cause = ucontext.cause_of_loss();
      return synthesize() ? 0 : fail(cause.error(), cause.what());
    }
    check::show_all_completions();
    if (event.type == abi::EventType::kOverflow)
      return fail(EOVERFLOW, "events were lost here, because too many were unread");
    if (event.object == abi::Handle::kNone) {
      on_event(event, nullptr);
      return 0;
    }
    // The event's own object may be gone as well.
    const EventKind kind = file.channel == abi::Handle::kNone ? EventKind::kAsync : EventKind::kCompletion;
    if (void* object = ucontext.event_sources().report(event.object, kind)) {
      on_event(event, object);
      return 0;
    }
  }
}

/// Synthesizes the event that flushed work would have raised on an armed CQ, once the daemon is gone.
void* fire_an_armed_cq(VerbsCompChannel& channel) {
  const std::scoped_lock lock{channel.mutex};
  for (VerbsCq* cq : channel.cqs) {
    if (cq->fire_if_armed()) return channel.ucontext.event_sources().report(cq->id, EventKind::kCompletion);
  }
  return nullptr;
}

/// Finds a mistake of the program's that keeps the channel's CQs from raising an event.
struct NoEventDiagnosis {
  explicit NoEventDiagnosis(VerbsCompChannel& channel) {
    const std::scoped_lock lock{channel.mutex};
    for (VerbsCq* cq : channel.cqs) {
      const abi::Arming arming = cq->arming();
      const std::uint32_t waiting = cq->count_unpolled();
      is_any_armed |= arming != abi::Arming::kDisarmed;
      if (waiting > 0) reason = "a CQ holds " + counted(waiting, "completion") + describe(arming);
    }
  }

  static const char* describe(abi::Arming arming) {
    if (arming == abi::Arming::kDisarmed)
      return " and is not armed: call ibv_req_notify_cq before each wait, and then poll";
    if (arming == abi::Arming::kSolicitedOnly)
      return " and is armed for solicited ones only, which need IBV_SEND_SOLICITED at the sender";
    return " from before ibv_req_notify_cq, which raise no event: poll after arming";
  }

  bool is_any_armed = false;
  std::string reason;
};

/// read() restarts after a handler with SA_RESTART, but ppoll() never does. So those signals stay blocked
/// until ppoll() returns.
sigset_t mask_with_restarting_signals() {
  sigset_t mask{};
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
        (action.sa_flags & SA_RESTART) != 0)
      sigaddset(&mask, number);
  }
  return mask;
}

/// Watches the first second of a wait that looks wrong from the start. Returns false, with errno set, if the
/// wait is over because of a signal or because the channel is gone.
bool explain_if_no_event_can_come(VerbsCompChannel& channel, const EventFile& file) {
  if (const NoEventDiagnosis before{channel}; before.is_any_armed && before.reason.empty()) return true;
  if (!file.is_intact() || (fcntl(file.descriptor, F_GETFL) & O_NONBLOCK) != 0) return true;
  const std::shared_ptr<OpenChannels> open = channel.ucontext.open_channels();
  pollfd events{.fd = file.descriptor, .events = POLLIN};
  const timespec second{.tv_sec = 1};
  const sigset_t mask = mask_with_restarting_signals();
  const int ready = ppoll(&events, 1, &second, &mask);
  const std::scoped_lock lock{open->mutex};
  if (!open->handles.contains(file.channel))
    return fail_call("ibv_get_cq_event", EBADF, kClosedDuringWait) == 0;
  if (ready < 0) {
    errno = EINTR;
    return false;
  }
  if (const NoEventDiagnosis after{channel}; ready == 0 && !after.reason.empty())
    explain_wait("ibv_get_cq_event", after.reason);
  return true;
}

bool is_about_port(ibv_event_type type) {
  return type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_GID_CHANGE;
}

void acknowledge(const auto& object, EventKind kind = EventKind::kAsync, unsigned count = 1) {
  if (Verb{kind == EventKind::kAsync ? "ibv_ack_async_event" : "ibv_ack_cq_events", &object}.refusal() != 0)
    return;
  if (!object.ucontext.is_inherited()) object.ucontext.event_sources().acknowledge(object.id, kind, count);
}

}  // namespace
}  // namespace rocemu::client::verbs

using namespace rocemu;
using namespace rocemu::client;
using namespace rocemu::client::verbs;

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return object_from(Verb{__func__, context}, [&] {
    UserContext& ucontext = ucontext_of(context);
    os::UniqueFd socket;
    const abi::Handle handle = ucontext.call(abi::CreateChannel{}, {&socket, 1}).handle;
    return adopt<VerbsCompChannel>(ucontext, handle, {}, [&] {
      return std::make_unique<VerbsCompChannel>(context, handle, std::move(socket));
    });
  });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return destroy_object<VerbsCompChannel>(__func__, channel);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  if (Verb{__func__, channel}.refusal() != 0) return -1;
  VerbsCompChannel& ours = *static_cast<VerbsCompChannel*>(channel);
  const auto on_event = [&](const abi::Event& /*event*/, void* object) {
    *cq = static_cast<ibv_cq*>(object);
    *cq_context = VerbsCq::of(*cq).cq_context;
  };
  const auto synthesize = [&] {
    void* object = fire_an_armed_cq(ours);
    if (object != nullptr) on_event({}, object);
    return object != nullptr;
  };
  UserContext& ucontext = ours.ucontext;
  const EventFile file{.channel = ours.id, .descriptor = channel->fd, .identity = ours.socket.identity()};
  if (os::is_logged(os::LogLevel::kInfo) && !ucontext.is_inherited() &&
      !explain_if_no_event_can_come(ours, file))
    return -1;
  return await_event(__func__, ucontext, file, on_event, synthesize);
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  acknowledge(VerbsCq::of(cq), EventKind::kCompletion, nevents);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  UserContext* ucontext = nullptr;
  if (errno_from(Verb{__func__, context}, [&] { ucontext = &ucontext_of(context); }) != 0) return -1;
  const auto on_event = [&](const abi::Event& raised, void* object) {
    *event = {.event_type = static_cast<ibv_event_type>(raised.type)};
    if (event->event_type == IBV_EVENT_CQ_ERR) {
      event->element.cq = static_cast<ibv_cq*>(object);
    } else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
      event->element.srq = static_cast<ibv_srq*>(object);
    } else if (event->event_type == IBV_EVENT_WQ_FATAL) {
      event->element.wq = static_cast<ibv_wq*>(object);
    } else if (is_about_port(event->event_type)) {
      event->element.port_num = static_cast<int>(raised.port);
    } else {
      event->element.qp = static_cast<ibv_qp*>(object);
    }
  };
  const auto synthesize = [&] {
    on_event({.type = abi::EventType::kDeviceFatal}, nullptr);
    return ucontext->claim_fatal_event();
  };
  const EventFile file{.descriptor = context->async_fd, .identity = ucontext->async_events().identity()};
  return await_event(__func__, *ucontext, file, on_event, synthesize);
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (event->event_type == IBV_EVENT_CQ_ERR) {
    acknowledge(VerbsCq::of(event->element.cq));
  } else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
    acknowledge(*static_cast<VerbsSrq*>(event->element.srq));
  } else if (event->event_type == IBV_EVENT_WQ_FATAL) {
    acknowledge(*static_cast<VerbsWq*>(event->element.wq));
  } else if (event->event_type != IBV_EVENT_DEVICE_FATAL && !is_about_port(event->event_type)) {
    acknowledge(VerbsQp::of(event->element.qp));
  }
}
