#include "emulator/daemon/control/client_context.hpp"

#include <sys/eventfd.h>

#include "emulator/abi/errno_error.hpp"
#include "emulator/os/log.hpp"
#include "wire/format.hpp"

namespace rocemu::daemon {

ClientContext::ClientContext(const abi::OpenDevice& request, device::Device& device, ProcessMemory memory,
                             ClientIdentity owner, Poller& poller, BlockingCalls& blocking_calls,
                             Monitor& monitor, MappingBudget& mappings)
    : device_{device},
      owner_{std::move(owner)},
      monitor_{monitor},
      usage_{monitor.usage_of(request.run)},
      sizing_{request.has_exact_sizes != 0 ? device::Sizing::kExact : device::Sizing::kRounded},
      poller_{poller},
      blocking_calls_{blocking_calls},
      memory_{std::move(memory)},
      mappings_{mappings.for_client()},
      arenas_{blocking_calls.adopt(owner_, RingArenas{})},
      doorbell_file_{os::create_sealed_memory("rocemu-doorbell", sizeof(abi::Doorbell))},
      doorbell_memory_{doorbell_file_},
      wake_up_{os::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")},
      // Each write is an edge, so the counter is never read. That saves a call on every wake-up, and the
      // client, which shares the descriptor's flags, cannot make the engine block on it.
      wake_up_watch_{poller, wake_up_, EPOLLIN | EPOLLET, [] {}},
      context_{device, *this} {
  channels_.emplace(abi::Handle::kNone, make_socket());
  usage_->has_opened_device = true;
}

std::unique_ptr<EventSocket> ClientContext::make_socket() const {
  return std::make_unique<EventSocket>(poller_, device_.limits().max_events);
}

std::uint64_t ClientContext::timestamp() const {
  return static_cast<std::uint64_t>(Time{std::chrono::steady_clock::now().time_since_epoch()}.count());
}

void ClientContext::collect_doorbell() {
  doorbell().collect(doorbell_cursor_, [this](std::uint32_t qpn) { context_.ring_doorbell(wire::Qpn{qpn}); });
}

std::size_t ClientContext::descriptors_held() const {
  constexpr std::size_t kMemoryPidfdAndWakeUp = 3;
  return kMemoryPidfdAndWakeUp + (2 * channels_.size()) + arenas_->count() +
         context_.count(abi::ObjectKind::kXrcDomain);
}

void ClientContext::deliver(abi::Handle channel, abi::Event event) {
  if (memory_.is_gone()) return;
  if (!channels_.at(channel)->send(event)) {
    device_.port().counters.add(transport::Counter::kLostEvents);
    if (lost_events_++ == 0)
      os::log(os::LogLevel::kWarn, fmt::format("{}: process {} leaves its events unread, and is losing them",
                                               device_.name(), owner_.pid));
    return;
  }
  std::vector<abi::Handle>& used = channels_by_source_[event.object];
  if (std::ranges::find(used, channel) == used.end()) used.push_back(channel);
}

void ClientContext::explain_failure(wire::Qpn qpn, std::string_view reason) {
  // When a program exits, its memory goes a moment before its socket closes. A failed access in between is
  // not a failure of the QP, but the QP may have been stalled before.
  if (has_departed()) {
    memory_.revoke();
    const auto alone = device_.act_alone();
    const transport::QueuePair* pair = device_.find_qp(qpn);
    if (pair != nullptr && pair->context().handle > last_examined_) record_before_end(pair);
    return;
  }
  os::log(os::LogLevel::kInfo, fmt::format("{}: QP {} of process {} failed: {}", context_.device().name(),
                                           qpn, owner_.pid, reason));
  const auto alone = device_.act_alone();
  monitor_.on_failure(device_, qpn, owner_);
}

abi::Handle ClientContext::create_channel() {
  auto socket = make_socket();
  const abi::Handle handle = context_.serve(abi::CreateChannel{}).handle;
  channels_.emplace(handle, std::move(socket));
  return handle;
}

void ClientContext::map_mr(const abi::MapMr& request, const os::UniqueFd& file) {
  context_.map_mr(request.mr,
                  std::make_unique<MappedMemory>(memory_, mappings_, request, file, blocking_calls_, owner_));
}

void ClientContext::modify_qp(const abi::ModifyQp& request) {
  const transport::QueuePair* pair = context_.find_qp(request.qp);
  if (stops_qp(request)) record_before_end(pair);
  try {
    context_.serve(request);
    if (request.mask.has(abi::QpAttribute::kState) &&
        request.attributes.state == abi::QpState::kReadyToReceive)
      usage_->has_connected_qp = true;
  } catch (const abi::ErrnoError& error) {
    if (pair != nullptr && error.error() != EINPROGRESS)
      monitor_.on_failed_modify(device_, pair->context().qpn, request, error, owner_);
    throw;
  }
}

abi::Created ClientContext::create_address_handle(const abi::CreateAh& request) {
  try {
    return context_.serve(request);
  } catch (const abi::ErrnoError& error) {
    if (error.error() == ETIMEDOUT)
      monitor_.record(diagnosis::Examiner::missing_neighbour(device_, {}, {request.destination.destination}),
                      owner_);
    throw;
  }
}

void ClientContext::record_before_end(const transport::QueuePair* pair) {
  if (pair == nullptr) return;
  usage_->count(*pair);
  monitor_.record_if_stalled(device_, *pair, owner_);
}

void ClientContext::examine(std::size_t budget) {
  for (; budget > 0 && !is_examined_; --budget) {
    const transport::QueuePair* pair = context_.next_qp(last_examined_);
    record_before_end(pair);
    is_examined_ = pair == nullptr;
  }
}

bool ClientContext::dismantle(std::size_t budget) {
  constexpr std::size_t kCostOfSockets = 16;
  if (!context_.dismantle(budget)) return false;
  for (; budget > 0 && !channels_by_source_.empty(); --budget)
    channels_by_source_.erase(channels_by_source_.begin());
  for (; budget >= kCostOfSockets && !channels_.empty(); budget -= kCostOfSockets)
    channels_.erase(channels_.begin());
  return channels_by_source_.empty() && channels_.empty();
}

void ClientContext::destroy(const abi::Destroy& request) {
  record_before_end(context_.find_qp(request.object));
  context_.serve(request);
  channels_.erase(request.object);
  if (const auto source = channels_by_source_.extract(request.object)) {
    for (const abi::Handle channel : source.mapped()) channels_.at(channel)->withdraw(request.object);
  }
}

}  // namespace rocemu::daemon
