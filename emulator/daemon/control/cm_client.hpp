// One process's use of rdma_cm: its channels, and the requests that act on them and on their ids.
#pragma once

#include "emulator/core/rdmacm/event_channel.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/daemon/monitor/monitor.hpp"

namespace rocemu::daemon {

/// Every request is untrusted. One that cannot be served throws a refusal.
class CmClient {
 public:
  CmClient(rdmacm::Manager& service, Poller& poller, Monitor& monitor, const ClientIdentity& owner)
      : service_{service}, poller_{poller}, monitor_{monitor}, owner_{owner} {}

  /// Returns the channel with the client's end of its socket.
  std::pair<abi::CmChannel, os::UniqueFd> open_channel();
  abi::TakeCmEvent::Reply serve(const abi::TakeCmEvent& request);
  abi::CreateCmId::Reply serve(const abi::CreateCmId& request);
  abi::SpentTokens serve(const abi::DestroyCmId& request);
  abi::SpentTokens serve(const abi::MigrateCmId& request);
  abi::SpentTokens serve(const abi::LeaveGroup& request);

  /// The requests that concern nothing but one id.
  template <typename Request>
  Request::Reply serve(const Request& request) {
    return find_alive(request.id).serve(request);
  }

  /// A place in a walk over the ids. It stays valid while they come and go.
  struct Place {
    abi::CmChannel channel{};
    abi::CmId id{};
  };
  /// Moves the place on to the next id. Null at the end.
  const rdmacm::Id* next_id(Place& place) const;
  std::size_t descriptors_held() const { return open_.size(); }

  void close_all();
  bool has_closed_channels() const { return !closed_.empty(); }
  /// Destroys up to `budget` ids of closed channels. True once none is left.
  bool dismantle(std::size_t budget);

 private:
  /// The socket holds a token for each unread event, as far as its buffer reaches. So it can be polled,
  /// also for edges, and it reads as ended if the daemon dies.
  struct Channel : rdmacm::EventChannel {
    Channel(CmClient& client, abi::CmChannel own_handle, os::UniqueFd own_end);

    void observe(const rdmacm::Id& id, const abi::CmEvent& event) override {
      // An id whose program has gone has not failed.
      if (process.own_.contains(this)) process.monitor_.on_cm_event(id, event, process.owner_);
    }
    void observe_departure(const rdmacm::Id& id) override {
      process.monitor_.on_departure(id, process.owner_);
    }
    void send_token();
    abi::SpentTokens spend_tokens();

    const CmClient& process;
    os::UniqueFd socket;
    std::uint32_t tokens = 0;
    Poller::Watch hang_up;
  };

  struct Found {
    Channel& channel;
    rdmacm::Id& id;
  };

  Channel& find(abi::CmChannel handle);
  Found find(abi::CmId handle);
  rdmacm::Id& find_alive(abi::CmId handle);
  void close(abi::CmChannel handle);

  rdmacm::Manager& service_;
  Poller& poller_;
  Monitor& monitor_;
  const ClientIdentity& owner_;
  std::map<abi::CmChannel, std::unique_ptr<Channel>> open_;
  /// The same channels, by which an id is known to be this client's.
  std::set<const rdmacm::EventChannel*> own_;
  std::vector<std::unique_ptr<Channel>> closed_;
  std::uint32_t last_handle_ = 0;
};

}  // namespace rocemu::daemon
