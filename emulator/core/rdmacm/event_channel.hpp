// One rdma_event_channel. It owns the ids that report to it, and queues their unread events.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "emulator/abi/cm.hpp"
#include "emulator/core/rdmacm/id.hpp"
#include "emulator/core/rdmacm/manager.hpp"

namespace rocemu::rdmacm {

class EventChannel {
 public:
  /// `on_event` is called after each event that arrives, and must not call back. The channel's ids use only
  /// the devices in `view`.
  EventChannel(Manager& manager, std::function<void()> on_event, device::DeviceView view = {})
      : manager_{manager}, on_event_{std::move(on_event)}, view_{std::move(view)} {}
  EventChannel(const EventChannel&) = delete;
  EventChannel& operator=(const EventChannel&) = delete;
  virtual ~EventChannel() = default;

  Id& create_id(abi::PortSpace port_space, abi::QpType type);
  /// Destroys an id and its unread events. Any connect requests among those are rejected.
  void destroy_id(const Id& id);
  /// Takes an id and its unread events from another channel, for `rdma_migrate_id`.
  void take_over(Id& id);
  /// Destroys up to `budget` ids and unread events. True once none of either is left.
  bool dismantle(std::size_t budget);
  const std::map<abi::CmId, std::unique_ptr<Id>>& ids() const { return ids_; }

  std::size_t unread() const { return events_.size(); }
  std::optional<abi::CmEvent> take_event();

 private:
  friend class Id;

  /// Called once for each event, with the id that it is about.
  virtual void observe(const Id& /*id*/, const abi::CmEvent& /*event*/) {}
  /// Called just before an id is destroyed, except by the channel's own destructor.
  virtual void observe_departure(const Id& /*id*/) {}

  struct QueuedEvent {
    abi::CmEvent event;
    /// The id that a connect request brings belongs to the event until that is read.
    std::unique_ptr<Id> new_id;
  };

  void post(const abi::CmEvent& event, std::unique_ptr<Id> new_id = {});
  /// Takes an id's events out, oldest first.
  std::vector<QueuedEvent> extract(abi::CmId id, std::optional<abi::CmGroup> only = {});
  QueuedEvent extract_oldest();
  void adopt(std::unique_ptr<Id> id);

  Manager& manager_;
  std::function<void()> on_event_;
  device::DeviceView view_;
  std::map<abi::CmId, std::unique_ptr<Id>> ids_;
  std::list<QueuedEvent> events_;
  /// Each id's events, oldest first, so that destroying an id need not walk past all the others.
  std::multimap<abi::CmId, std::list<QueuedEvent>::iterator> events_by_id_;
};

}  // namespace rocemu::rdmacm
