#include "emulator/rdmacm/channel.hpp"

namespace rocemu::rdmacm {

Id& Channel::create_id(abi::PortSpace port_space, abi::QpType type) {
  auto id = std::make_unique<Id>(service_, port_space, type);
  Id& created = *id;
  adopt(std::move(id));
  return created;
}

void Channel::adopt(std::unique_ptr<Id> id) {
  id->channel_ = this;
  const abi::CmId handle = id->handle();
  ids_.emplace(handle, std::move(id));
}

void Channel::destroy_id(const Id& id) {
  const abi::CmId handle = id.handle();
  events_.remove_if([&](const Unread& unread) { return unread.event.id == handle; });
  ids_.erase(handle);
}

void Channel::take_over(Id& id) {
  Channel& old = *id.channel();
  if (&old == this) return;
  adopt(std::move(old.ids_.extract(id.handle()).mapped()));
  for (auto next = old.events_.begin(); next != old.events_.end();) {
    const auto unread = next++;
    if (unread->event.id != id.handle()) continue;
    events_.splice(events_.end(), old.events_, unread);
    on_event_();
  }
}

bool Channel::dismantle(std::size_t budget) {
  for (; budget > 0 && !ids_.empty(); --budget) ids_.erase(ids_.begin());
  for (; budget > 0 && !events_.empty(); --budget) events_.pop_front();
  return ids_.empty() && events_.empty();
}

std::optional<abi::CmEvent> Channel::take_event() {
  if (events_.empty()) return std::nullopt;
  Unread unread = std::move(events_.front());
  events_.pop_front();
  if (unread.newcomer) {
    --ids_.at(unread.event.id)->unread_requests_;
    adopt(std::move(unread.newcomer));
  }
  return unread.event;
}

void Channel::post(const abi::CmEvent& event, std::unique_ptr<Id> newcomer) {
  events_.push_back({event, std::move(newcomer)});
  on_event_();
}

void Channel::withdraw(abi::CmId id, abi::CmGroup group) {
  events_.remove_if(
      [&](const Unread& unread) { return unread.event.id == id && unread.event.group == group; });
}

}  // namespace rocemu::rdmacm
