// Hooks that explain misuse of librdmacm. It rejects some mistakes by itself and hangs on others, so no
// request ever shows them to the daemon. These hooks add the reason to the log.
#include <rdma/rdma_cma.h>

#include <thread>

#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/ucma/stock_cm.hpp"
#include "emulator/client/ucma/ucma_state.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::client::ucma {
namespace {

bool explains_misuse() { return os::is_logged(os::LogLevel::kInfo); }

/// Says why librdmacm will not create the QP. The result is empty if librdmacm has no objection.
std::string why_no_qp(const rdma_cm_id& id, const ibv_qp_init_attr_ex& init) {
  if (id.qp != nullptr) return "the id has a QP already";
  const ibv_pd* pd = (init.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 ? init.pd : nullptr;
  if (pd != nullptr && id.verbs == nullptr)
    return "the id has no device yet: resolve an address, or bind it to one that is no wildcard";
  if (pd != nullptr && pd->context != id.verbs) {
    const std::string theirs = pd->context->device->name;
    const std::string owner =
        pd->context->device == id.verbs->device
            ? "another context, from the program's own ibv_open_device of " + theirs
            : "another device: " + theirs + ", and the id is on " + id.verbs->device->name;
    return "pd is of " + owner + ". Allocate it on id->verbs";
  }
  const auto differ = [](const ibv_cq* own, const ibv_cq* given) {
    return own != nullptr && given != nullptr && own != given;
  };
  if (differ(id.send_cq, init.send_cq) || differ(id.recv_cq, init.recv_cq))
    return "send_cq or recv_cq is not the CQ that librdmacm has made for the id";
  return {};
}

/// Describes an unacknowledged event that keeps the id alive, or returns null. librdmacm acknowledges
/// `id->event` by itself.
const char* unacknowledged_event_of(const rdma_cm_id* id) {
  const Locked<UcmaState> process;
  for (const auto& [event, holder] : process->unacknowledged_events) {
    if (holder != id || event == id->event) continue;
    return event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? "a connection request to this listener"
                                                         : "an event of this id";
  }
  return nullptr;
}

void explain_if_unacknowledged(std::string_view function, const rdma_cm_id* id) {
  if (!explains_misuse()) return;
  const NoCancellation no_cancellation;
  const auto deadline = time_to_explain_wait();
  while (const char* event = unacknowledged_event_of(id)) {
    if (std::chrono::system_clock::now() > deadline)
      return explain_wait(function, std::string{"the program has not called rdma_ack_cm_event for "} + event);
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
}

}  // namespace
}  // namespace rocemu::client::ucma

using namespace rocemu::client;
using namespace rocemu::client::ucma;

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
  if (const std::string reason = explains_misuse() ? why_no_qp(*id, *qp_init_attr) : ""; !reason.empty()) {
    fail_call("rdma_create_qp", EINVAL, reason);
    return -1;
  }
  return ROCEMU_STOCK_CM(rdma_create_qp_ex, 0, id, id, qp_init_attr);
}

// Some builds of librdmacm call the function above directly, past the hook.
int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const ibv_qp_init_attr_ex init{.send_cq = qp_init_attr->send_cq,
                                 .recv_cq = qp_init_attr->recv_cq,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD,
                                 .pd = pd};
  if (const std::string reason = explains_misuse() ? why_no_qp(*id, init) : ""; !reason.empty()) {
    fail_call(__func__, EINVAL, reason);
    return -1;
  }
  return ROCEMU_STOCK_CM(rdma_create_qp, 0, id, id, pd, qp_init_attr);
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const int result = ROCEMU_STOCK_CM(rdma_get_cm_event, 0, nullptr, channel, event);
  if (result != 0) return result;
  const bool is_request = (*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST;
  if (is_request) note_created((*event)->id);
  if (!explains_misuse()) return 0;
  const Locked<UcmaState> process;
  process->unacknowledged_events[*event] = is_request ? (*event)->listen_id : (*event)->id;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  if (explains_misuse()) {
    const Locked<UcmaState> process;
    process->unacknowledged_events.erase(event);
  }
  return ROCEMU_STOCK_CM(rdma_ack_cm_event, 0, nullptr, event);
}

int rdma_destroy_id(rdma_cm_id* id) {
  explain_if_unacknowledged(__func__, id);
  note_destroyed(id);
  const int result = ROCEMU_STOCK_CM(rdma_destroy_id, 0, id, id);
  if (result != 0) note_created(id);
  return result;
}

int rdma_migrate_id(rdma_cm_id* id, rdma_event_channel* channel) {
  explain_if_unacknowledged(__func__, id);
  return ROCEMU_STOCK_CM(rdma_migrate_id, 0, id, id, channel);
}
