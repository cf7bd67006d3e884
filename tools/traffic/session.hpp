// The control connection between client and server, and every wait that a dead peer must not prolong.
#pragma once

#include <deque>
#include <functional>
#include <utility>

#include "tools/common/plain_cm.hpp"
#include "tools/common/registered_memory.hpp"
#include "tools/common/waiting.hpp"

namespace rocemu::clients::traffic {

/// The private data that asks for a control connection. The number is the protocol's version.
inline constexpr std::string_view kControlPrivateData = "rocemu-traffic 1";

bool has_private_data(const AckedCmEvent& request, std::string_view private_data);

/// Returns an id whose route is resolved. `channel` must have no other events meanwhile.
OwnedCmId find_route(CmEventChannel& channel, const std::optional<Address>& local, const Address& remote);

/// Calls `read`. A bad value is then the peer's fault, and not the user's.
auto read_from_peer(const auto& read) {
  try {
    return read();
  } catch (const UsageError& error) {
    throw std::runtime_error{std::string{"a control message makes no sense: "} + error.what()};
  }
}

/// Control messages are lines of "name=value". Each side sends at most one before it hears from the other.
class Session {
 public:
  /// Gives `id` its QP. `peer` is "client" or "server".
  Session(CmEventChannel& channel, OwnedCmId id, std::string peer, std::chrono::seconds timeout);

  rdma_cm_id* id() const { return id_.get(); }
  ibv_pd* pd() const { return pd_.get(); }

  void send(const std::string& kind, Options message);
  Options receive(const std::string& kind);
  bool has_message() const { return !inbox_.empty(); }
  void await_delivery();

  /// Connect requests with this private data are kept as events. Others are refused.
  void admit(std::string private_data) { admitted_ = std::move(private_data); }
  AckedCmEvent await_event(rdma_cm_event_type type, const std::string& activity);

  /// Hands completions to `complete`, which returns whether the run has advanced. Calls `tick` every 20 ms.
  void pump(WaitableCq& cq, const std::function<bool(const ibv_wc&)>& complete,
            const std::function<void()>& tick, const std::function<bool()>& is_done);

  /// Runs `work`. If that fails, both sides end with the same cause.
  void share_failure(const std::function<void()>& work);

 private:
  void post_receive(std::size_t slot);
  std::string explain_and_share(std::string cause);
  void collect();
  void take(AckedCmEvent event);
  void take(const ibv_wc& completion);
  void note_failure(const std::string& cause);
  void await(const std::string& activity, const std::function<bool()>& is_done);
  void throw_if_failed(const std::string& activity, Clock::time_point deadline) const;
  void sleep(Clock::time_point deadline, int data_descriptor = -1) const;

  CmEventChannel& channel_;
  std::string peer_;
  std::chrono::seconds timeout_;
  Owned<ibv_pd> pd_;
  WaitableCq cq_;
  RegisteredMemory buffers_;
  OwnedCmId id_;
  std::size_t sent_ = 0;
  std::size_t delivered_ = 0;
  std::deque<Options> inbox_;
  std::deque<AckedCmEvent> events_;
  std::optional<std::string> admitted_;
  /// The first sign that the connection or the device is gone.
  std::optional<std::string> failure_;
  /// An asynchronous error of a QP. It ends no wait, since the QP's completions do that, and they say which
  /// work request failed.
  std::optional<std::string> qp_event_;
  std::optional<std::string> peer_failure_;
};

}  // namespace rocemu::clients::traffic
