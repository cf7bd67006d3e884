#include "emulator/core/rdmacm/event_channel.hpp"

namespace rocemu::rdmacm {

Id& EventChannel::create_id(abi::PortSpace port_space, abi::QpType type) {
  auto id = std::make_unique<Id>(manager_, port_space, type);
  Id& created = *id;
  adopt(std::move(id));
  return created;
}

void EventChannel::adopt(std::unique_ptr<Id> id) {
  id->channel_ = this;
  const abi::CmId handle = id->handle();
  ids_.emplace(handle, std::move(id));
}

void EventChannel::destroy_id(const Id& id) {
  const abi::CmId handle = id.handle();
  observe_departure(id);
  extract(handle);
  ids_.erase(handle);
}

void EventChannel::take_over(Id& id) {
  EventChannel& old = *id.channel();
  if (&old == this) return;
  adopt(std::move(old.ids_.extract(id.handle()).mapped()));
  for (QueuedEvent& unread : old.extract(id.handle())) post(unread.event, std::move(unread.new_id));
}

bool EventChannel::dismantle(std::size_t budget) {
  for (; budget > 0 && !ids_.empty(); --budget) {
    observe_departure(*ids_.begin()->second);
    ids_.erase(ids_.begin());
  }
  for (; budget > 0 && !events_.empty(); --budget) extract_oldest();
  return ids_.empty() && events_.empty();
}

std::optional<abi::CmEvent> EventChannel::take_event() {
  if (events_.empty()) return std::nullopt;
  QueuedEvent unread = extract_oldest();
  if (unread.new_id) {
    --ids_.at(unread.event.id)->unread_requests_;
    adopt(std::move(unread.new_id));
  }
  return unread.event;
}

void EventChannel::post(const abi::CmEvent& event, std::unique_ptr<Id> new_id) {
  events_by_id_.emplace(event.id, events_.insert(events_.end(), {event, std::move(new_id)}));
  on_event_();
}

std::vector<EventChannel::QueuedEvent> EventChannel::extract(abi::CmId id, std::optional<abi::CmGroup> only) {
  std::vector<QueuedEvent> taken;
  for (auto [next, end] = events_by_id_.equal_range(id); next != end;) {
    const auto entry = next++;
    if (only && entry->second->event.group != only) continue;
    taken.push_back(std::move(*entry->second));
    events_.erase(entry->second);
    events_by_id_.erase(entry);
  }
  return taken;
}

EventChannel::QueuedEvent EventChannel::extract_oldest() {
  QueuedEvent unread = std::move(events_.front());
  events_by_id_.erase(events_by_id_.lower_bound(unread.event.id));
  events_.pop_front();
  return unread;
}

}  // namespace rocemu::rdmacm
