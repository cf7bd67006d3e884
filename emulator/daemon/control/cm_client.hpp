// One process's use of rdma_cm: its channels, and the requests that act on them and on their ids.
#pragma once

#include "emulator/core/rdmacm/event_channel.hpp"
#include "emulator/daemon/control/event_delay.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/daemon/monitor/monitor.hpp"

namespace rocemu::daemon {

/// No request is trusted. A request that cannot be served throws `abi::ErrnoError`.
class CmClient {
 public:
  CmClient(rdmacm::Manager& manager, Poller& poller, Monitor& monitor, const ClientIdentity& owner)
      : manager_{manager}, poller_{poller}, monitor_{monitor}, owner_{owner} {}

  /// Returns the channel with the client's end of its socket.
  std::pair<abi::CmChannel, os::UniqueFd> open_channel(const abi::OpenCmChannel& request,
                                                       device::DeviceView view);
  abi::TakeCmEvent::Reply serve(const abi::TakeCmEvent& request);
  abi::CreateCmId::Reply serve(const abi::CreateCmId& request);
  abi::SpentTokens serve(const abi::DestroyCmId& request);
  abi::SpentTokens serve(const abi::MigrateCmId& request);
  abi::SpentTokens serve(const abi::LeaveGroup& request);

  /// Passes any other request to the id that it names.
  template <typename Request>
  Request::Reply serve(const Request& request) {
    return find_alive(request.id).serve(request);
  }

  /// A position among the ids, which stays valid while ids are created and destroyed.
  struct IdCursor {
    abi::CmChannel channel{};
    abi::CmId id{};
  };
  /// Advances the cursor to the next id. Null at the end.
  const rdmacm::Id* next_id(IdCursor& cursor) const;
  std::size_t descriptors_held() const { return open_.size() * (is_perturbed_ ? 2 : 1); }

  void close_all();
  bool has_closed_channels() const { return !closed_.empty(); }
  /// Destroys up to `budget` ids of closed channels. True once none is left.
  bool dismantle(std::size_t budget);

 private:
  /// An rdma_cm event channel. Its socket holds one byte, a token, for each unread event, until its buffer is
  /// full. So the client can poll it, also with EPOLLET, and reads end of file if the daemon dies.
  struct Channel : rdmacm::EventChannel {
    Channel(CmClient& client, abi::CmChannel own_handle, os::UniqueFd own_end, device::DeviceView view);

    void observe(const rdmacm::Id& id, const abi::CmEvent& event) override {
      // Events on a closed channel come from its teardown, and are not failures.
      if (cm_client.open_pointers_.contains(this))
        cm_client.monitor_.on_cm_event(id, event, cm_client.owner_);
    }
    void observe_departure(const rdmacm::Id& id) override {
      cm_client.monitor_.record_if_stalled(id, cm_client.owner_);
    }
    void announce_event();
    /// False if the socket is full.
    bool send_token();
    abi::SpentTokens spend_tokens();

    const CmClient& cm_client;
    os::UniqueFd socket;
    std::uint32_t tokens = 0;
    Poller::Watch hang_up;
    /// Under `--perturb`, this holds tokens back.
    std::optional<EventDelay> delay;
  };

  struct ChannelAndId {
    Channel& channel;
    rdmacm::Id& id;
  };

  Channel& find(abi::CmChannel handle);
  ChannelAndId find(abi::CmId handle);
  rdmacm::Id& find_alive(abi::CmId handle);
  void close(abi::CmChannel handle);

  rdmacm::Manager& manager_;
  Poller& poller_;
  Monitor& monitor_;
  const ClientIdentity& owner_;
  std::map<abi::CmChannel, std::unique_ptr<Channel>> open_;
  /// The same channels by address, for checking that an id belongs to this client.
  std::set<const rdmacm::EventChannel*> open_pointers_;
  std::vector<std::unique_ptr<Channel>> closed_;
  std::uint32_t last_handle_ = 0;
  bool is_perturbed_ = false;
};

}  // namespace rocemu::daemon
