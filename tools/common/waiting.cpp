#include "tools/common/waiting.hpp"

#include <fcntl.h>

#include <algorithm>
#include <csignal>

namespace rocemu::clients {
namespace {

constexpr NumberRange kSecondsRange{1, 1'000'000};

volatile std::sig_atomic_t is_interrupted = 0;

}  // namespace

void make_nonblocking(int descriptor) {
  if (fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK) != 0) check(errno, "fcntl");
}

void await_readable(std::initializer_list<int> descriptors, Clock::time_point deadline) {
  std::vector<pollfd> watched;
  for (const int descriptor : descriptors) watched.push_back({.fd = descriptor, .events = POLLIN});
  await_events(watched, deadline);
}

void await_events(std::span<pollfd> watched, Clock::time_point deadline) {
  const std::int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
  const auto timeout = static_cast<int>(std::clamp<std::int64_t>(left, 0, INT32_MAX));
  if (::poll(watched.data(), watched.size(), timeout) < 0 && errno != EINTR) check(errno, "poll");
}

WaitableCq::WaitableCq(ibv_context* context, std::uint32_t depth)
    : channel_{own(ibv_create_comp_channel(context), "ibv_create_comp_channel")},
      cq_{own(ibv_create_cq(context, static_cast<int>(depth), nullptr, channel_.get(), 0), "ibv_create_cq")} {
  make_nonblocking(channel_->fd);
}

std::span<const ibv_wc> WaitableCq::poll() {
  if (const auto batch = take_batch(); !batch.empty()) return batch;
  ibv_cq* notified = nullptr;
  void* unused = nullptr;
  if (ibv_get_cq_event(channel_.get(), &notified, &unused) == 0) ibv_ack_cq_events(notified, 1);
  check(ibv_req_notify_cq(cq_.get(), 0), "ibv_req_notify_cq");
  // A completion that came just before the arming raises no event.
  return take_batch();
}

std::span<const ibv_wc> WaitableCq::take_batch() {
  const int count = ibv_poll_cq(cq_.get(), static_cast<int>(batch_.size()), batch_.data());
  if (count < 0) throw std::runtime_error{"ibv_poll_cq failed"};
  return {batch_.data(), static_cast<std::size_t>(count)};
}

std::optional<ibv_async_event> next_async_event(ibv_context* context) {
  ibv_async_event event{};
  if (ibv_get_async_event(context, &event) != 0) {
    if (errno != EAGAIN) check(errno, "ibv_get_async_event");
    return std::nullopt;
  }
  ibv_ack_async_event(&event);
  return event;
}

bool is_fatal(ibv_event_type type) {
  return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR ||
         type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_DEVICE_FATAL;
}

std::chrono::seconds timeout_from(const Options& options) {
  return std::chrono::seconds{options.number("timeout", kSecondsRange, "30")};
}

Quota::Quota(const Options& options) : count_{options.number("count", {}, "1000")} {
  if (!options.has("duration")) return;
  if (options.has("count")) throw UsageError{"--count cannot go with --duration"};
  duration_.emplace(options.number("duration", kSecondsRange));
}

void Quota::start() {
  if (!duration_) return;
  end_ = Clock::now() + *duration_;
  struct sigaction action{};
  action.sa_handler = [](int /*number*/) { is_interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

bool Quota::allows(std::uint64_t made) const {
  return duration_ ? is_interrupted == 0 && Clock::now() < end_ : made < count_;
}

}  // namespace rocemu::clients
