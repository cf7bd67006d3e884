#include "tools/traffic/session.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <exception>

namespace rocemu::clients::traffic {
namespace {

using namespace std::chrono_literals;

// A control message has room for the numbers of all QPs.
constexpr std::size_t kControlSize = 48 << 10;
// Each direction has a buffer for every message that a session ever sends, so no buffer is used twice.
constexpr std::uint32_t kControlMessages = 3;
constexpr auto kTick = 20ms;
constexpr auto kGoodbyeTimeout = 2s;

Options parse_control(std::span<const std::byte> bytes) {
  Options message;
  for (const std::string_view line :
       split({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, '\n')) {
    const std::size_t equals = line.find('=');
    if (equals != std::string_view::npos)
      message.add({std::string{line.substr(0, equals)}, std::string{line.substr(equals + 1)}});
  }
  return message;
}

}  // namespace

bool has_private_data(const AckedCmEvent& request, std::string_view private_data) {
  return request.private_data.size() >= private_data.size() &&
         std::memcmp(request.private_data.data(), private_data.data(), private_data.size()) == 0;
}

OwnedCmId find_route(CmEventChannel& channel, const std::optional<Address>& local, const Address& remote) {
  OwnedCmId id = channel.resolve(local, remote);
  // Each step ends in an event, after a timeout of its own if need be.
  for (;;) {
    const std::optional<AckedCmEvent> event = channel.next_event();
    if (!event) {
      await_readable({channel.descriptor()}, Clock::time_point::max());
    } else if (event->type == RDMA_CM_EVENT_ADDR_RESOLVED) {
      resolve_route(id.get());
    } else if (event->type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
      return id;
    } else {
      const std::string cause = fmt::format("cannot reach {}: {}", remote.name(), event->failure());
      if (event->type == RDMA_CM_EVENT_ADDR_ERROR) throw UsageError{cause};
      throw std::runtime_error{cause};
    }
  }
}

Session::Session(CmEventChannel& channel, OwnedCmId id, std::string peer, std::chrono::seconds timeout)
    : channel_{channel},
      peer_{std::move(peer)},
      timeout_{timeout},
      pd_{own(ibv_alloc_pd(id->verbs), "ibv_alloc_pd")},
      cq_{id->verbs, 2 * kControlMessages},
      buffers_{pd_.get(), kControlSize * 2 * kControlMessages},
      id_{std::move(id)} {
  make_nonblocking(id_->verbs->async_fd);
  ibv_qp_init_attr attributes{.send_cq = cq_.get(),
                              .recv_cq = cq_.get(),
                              .cap = {kControlMessages, kControlMessages, 1, 1},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 1};
  check_cm(rdma_create_qp(id_.get(), pd_.get(), &attributes), "rdma_create_qp");
  for (std::size_t slot = 0; slot < kControlMessages; ++slot) post_receive(slot);
}

void Session::post_receive(std::size_t slot) {
  ibv_sge sge = buffers_.sge(buffers_.slot(slot, kControlSize));
  ibv_recv_wr request{.wr_id = slot, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(id_->qp, &request, &refused), "ibv_post_recv");
}

void Session::send(const std::string& kind, Options message) {
  message.add({"kind", kind});
  std::string text;
  for (const std::string& name : message.names()) text += fmt::format("{}={}\n", name, message.text(name));
  if (text.size() > kControlSize || sent_ == kControlMessages) {
    throw std::runtime_error{"there is no room for a control message"};
  }
  const std::size_t slot = kControlMessages + sent_;
  const auto buffer = buffers_.slot(slot, kControlSize).first(text.size());
  std::memcpy(buffer.data(), text.data(), text.size());
  ibv_sge sge = buffers_.sge(buffer);
  ibv_send_wr request{.wr_id = slot, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(id_->qp, &request, &refused), "ibv_post_send");
  ++sent_;
}

Options Session::receive(const std::string& kind) {
  await(fmt::format("waiting for the {}'s {}", peer_, kind), [this] { return has_message(); });
  Options message = std::move(inbox_.front());
  inbox_.pop_front();
  if (message.text("kind") != kind) {
    throw std::runtime_error{fmt::format("the {} sent something other than its {}", peer_, kind)};
  }
  return message;
}

void Session::await_delivery() {
  // The peer may leave as soon as it has the message, before its acknowledgement gets here.
  await("sending to the " + peer_, [this] { return delivered_ == sent_ || failure_; });
}

AckedCmEvent Session::await_event(rdma_cm_event_type type, const std::string& activity) {
  const auto find = [&] { return std::ranges::find(events_, type, &AckedCmEvent::type); };
  await(activity, [&] { return find() != events_.end(); });
  const auto found = find();
  AckedCmEvent event = std::move(*found);
  events_.erase(events_.begin(), found + 1);
  return event;
}

void Session::pump(WaitableCq& cq, const std::function<bool(const ibv_wc&)>& complete,
                   const std::function<void()>& tick, const std::function<bool()>& is_done) {
  auto deadline = Clock::now() + timeout_;
  auto next_tick = Clock::now() + kTick;
  while (!is_done()) {
    const auto completions = cq.poll();
    bool has_advanced = false;
    for (const ibv_wc& completion : completions) has_advanced |= complete(completion);
    const auto now = Clock::now();
    if (has_advanced) deadline = now + timeout_;
    const bool is_tick_due = now >= next_tick;
    if (is_tick_due) {
      tick();
      next_tick = now + kTick;
    }
    if (!completions.empty() && !is_tick_due) continue;
    collect();
    throw_if_failed("exchanging data with the " + peer_, deadline);
    if (completions.empty() && !is_done()) sleep(next_tick, cq.descriptor());
  }
}

void Session::share_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    throw std::runtime_error{explain_and_share(error.what())};
  }
}

// A flush or a retry failure is only a symptom. An event, or the peer, may know more.
std::string Session::explain_and_share(std::string cause) {
  const auto add = [&cause](const std::optional<std::string>& detail) {
    if (detail && cause.find(*detail) == std::string::npos) cause += "; " + *detail;
  };
  try {
    collect();
    add(qp_event_);
    add(peer_failure_ ? peer_failure_ : failure_);
    if (peer_failure_ || failure_) return cause;
    timeout_ = kGoodbyeTimeout;
    send("failure", {{"cause", cause}});
    await_delivery();
  } catch (const std::exception&) {
    add(failure_);
  }
  return cause;
}

void Session::collect() {
  while (const auto event = next_async_event(id_->verbs)) {
    if (event->event_type == IBV_EVENT_DEVICE_FATAL) {
      note_failure("the device failed");
    } else if (is_fatal(event->event_type) && !qp_event_) {
      qp_event_ = fmt::format("a fatal event: {}", ibv_event_type_str(event->event_type));
    }
  }
  while (auto event = channel_.next_event()) take(std::move(*event));
  // The CQ is polled last, so that a message sent just before a disconnect is never missed.
  for (auto batch = cq_.poll(); !batch.empty(); batch = cq_.poll()) {
    for (const ibv_wc& completion : batch) take(completion);
  }
}

void Session::take(AckedCmEvent event) {
  if (event.request && !(admitted_ && has_private_data(event, *admitted_))) {
    rdma_reject(event.id, nullptr, 0);
  } else if (event.request || event.type == RDMA_CM_EVENT_ESTABLISHED) {
    events_.push_back(std::move(event));
  } else if (event.type != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
    note_failure(event.failure());
  }
}

void Session::take(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    note_failure(fmt::format("the control QP failed: {}", ibv_wc_status_str(completion.status)));
  } else if (completion.wr_id >= kControlMessages) {
    ++delivered_;
  } else {
    // A write with an immediate has a length too, though it puts nothing in the buffer.
    const std::size_t size = completion.opcode == IBV_WC_RECV ? completion.byte_len : 0;
    Options message = parse_control(buffers_.slot(completion.wr_id, kControlSize).first(size));
    if (message.text("kind") == "failure") {
      peer_failure_ = fmt::format("the {} reports: {}", peer_, message.text("cause"));
    } else {
      inbox_.push_back(std::move(message));
    }
  }
}

void Session::note_failure(const std::string& cause) {
  if (!failure_) failure_ = cause;
}

void Session::await(const std::string& activity, const std::function<bool()>& is_done) {
  const auto deadline = Clock::now() + timeout_;
  for (collect(); !is_done(); collect()) {
    throw_if_failed(activity, deadline);
    sleep(deadline);
  }
}

void Session::throw_if_failed(const std::string& activity, Clock::time_point deadline) const {
  if (peer_failure_) throw std::runtime_error{*peer_failure_};
  if (failure_) throw std::runtime_error{fmt::format("{}: {}", activity, *failure_)};
  if (Clock::now() >= deadline) {
    throw std::runtime_error{fmt::format("{}: no progress for {} s", activity, timeout_.count())};
  }
}

void Session::sleep(Clock::time_point deadline, int data_descriptor) const {
  await_readable({channel_.descriptor(), id_->verbs->async_fd, cq_.descriptor(), data_descriptor}, deadline);
}

}  // namespace rocemu::clients::traffic
