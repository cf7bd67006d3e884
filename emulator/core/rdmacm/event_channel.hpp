// An event channel: the ids that report to it, and their unread events.
#pragma once

#include <list>

#include "emulator/core/rdmacm/id.hpp"

namespace rocemu::rdmacm {

class EventChannel {
 public:
  /// `on_event` is called after each event that arrives, and must not call back.
  EventChannel(Manager& service, std::function<void()> on_event)
      : service_{service}, on_event_{std::move(on_event)} {}
  EventChannel(const EventChannel&) = delete;
  EventChannel& operator=(const EventChannel&) = delete;
  virtual ~EventChannel() = default;

  Id& create_id(abi::PortSpace port_space, abi::QpType type);
  /// With its unread events. The requests among those are rejected.
  void destroy_id(const Id& id);
  /// Takes an id and its unread events from another channel.
  void take_over(Id& id);
  /// Destroys up to `budget` ids. True once none is left.
  bool dismantle(std::size_t budget);
  const std::map<abi::CmId, std::unique_ptr<Id>>& ids() const { return ids_; }

  std::size_t unread() const { return events_.size(); }
  std::optional<abi::CmEvent> take_event();

 private:
  friend class Id;

  /// Sees each event once, with the id that it is about.
  virtual void observe(const Id& /*id*/, const abi::CmEvent& /*event*/) {}
  /// Sees each id just before it is destroyed, unless that is with the channel.
  virtual void observe_departure(const Id& /*id*/) {}

  struct Unread {
    abi::CmEvent event;
    /// The id that a connect request brings belongs to the event until that is read.
    std::unique_ptr<Id> newcomer;
  };

  void post(const abi::CmEvent& event, std::unique_ptr<Id> newcomer = {});
  /// Takes an id's events out, oldest first.
  std::vector<Unread> extract(abi::CmId id, std::optional<abi::CmGroup> only = {});
  Unread extract_oldest();
  void adopt(std::unique_ptr<Id> id);

  Manager& service_;
  std::function<void()> on_event_;
  std::map<abi::CmId, std::unique_ptr<Id>> ids_;
  std::list<Unread> events_;
  /// So that an id finds its own events without a walk past all the others'. Oldest first.
  std::multimap<abi::CmId, std::list<Unread>::iterator> events_by_id_;
};

}  // namespace rocemu::rdmacm
