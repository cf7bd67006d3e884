#include "emulator/daemon/control/cm_client.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {

CmClient::Channel::Channel(CmClient& client, abi::CmChannel own_handle, os::UniqueFd own_end,
                           device::DeviceView view)
    : rdmacm::EventChannel{client.manager_, [this] { announce_event(); }, std::move(view)},
      cm_client{client},
      socket{std::move(own_end)},
      hang_up{client.poller_, socket, EPOLLET, [&client, own_handle] { client.close(own_handle); }} {
  shutdown(socket.get(), SHUT_RD);
}

void CmClient::Channel::announce_event() {
  if (!delay || !delay->holds_back()) send_token();
}

bool CmClient::Channel::send_token() {
  constexpr std::byte kToken{};
  const bool is_sent = send(socket.get(), &kToken, sizeof kToken, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
  if (is_sent) ++tokens;
  return is_sent;
}

abi::SpentTokens CmClient::Channel::spend_tokens() {
  const auto needed = static_cast<std::uint32_t>(std::min<std::size_t>(tokens, unread()));
  return {std::exchange(tokens, needed) - needed};
}

std::pair<abi::CmChannel, os::UniqueFd> CmClient::open_channel(const abi::OpenCmChannel& request,
                                                               device::DeviceView view) {
  auto [ours, theirs] = os::open_socket_pair();
  abi::CmChannel handle{++last_handle_};
  while (open_.contains(handle)) handle = abi::CmChannel{++last_handle_};
  auto channel = std::make_unique<Channel>(*this, handle, std::move(ours), std::move(view));
  if (request.is_perturbed != 0) {
    is_perturbed_ = true;
    channel->delay.emplace(poller_, abi::Perturbation{request.seed, last_handle_}, [&late = *channel] {
      for (bool has_room = true; has_room && late.tokens < late.unread();) has_room = late.send_token();
    });
  }
  open_pointers_.insert(open_.emplace(handle, std::move(channel)).first->second.get());
  return {handle, std::move(theirs)};
}

abi::TakeCmEvent::Reply CmClient::serve(const abi::TakeCmEvent& request) {
  Channel& channel = find(request.channel);
  const abi::CmEvent event = channel.take_event().value_or(abi::CmEvent{});
  return {.spent = channel.spend_tokens(), .event = event};
}

abi::CreateCmId::Reply CmClient::serve(const abi::CreateCmId& request) {
  return {find(request.channel).create_id(request.port_space, request.type).handle()};
}

abi::SpentTokens CmClient::serve(const abi::DestroyCmId& request) {
  const auto [channel, id] = find(request.id);
  channel.destroy_id(id);
  return channel.spend_tokens();
}

abi::SpentTokens CmClient::serve(const abi::MigrateCmId& request) {
  const auto [old_channel, id] = find(request.id);
  find(request.channel).take_over(id);
  return old_channel.spend_tokens();
}

abi::SpentTokens CmClient::serve(const abi::LeaveGroup& request) {
  const auto [channel, id] = find(request.id);
  id.leave(request.group);
  return channel.spend_tokens();
}

CmClient::Channel& CmClient::find(abi::CmChannel handle) {
  const auto found = open_.find(handle);
  if (found == open_.end()) throw abi::ErrnoError{EBADF, "this process has no such event channel"};
  return *found->second;
}

CmClient::ChannelAndId CmClient::find(abi::CmId handle) {
  rdmacm::Id* id = manager_.find(handle);
  if (id == nullptr || !open_pointers_.contains(id->channel()))
    throw abi::ErrnoError{ENOENT, "this process has no such id"};
  return {*static_cast<Channel*>(id->channel()), *id};
}

rdmacm::Id& CmClient::find_alive(abi::CmId handle) {
  rdmacm::Id& id = find(handle).id;
  id.check_alive();
  return id;
}

const rdmacm::Id* CmClient::next_id(IdCursor& cursor) const {
  for (auto channel = open_.lower_bound(cursor.channel); channel != open_.end(); ++channel) {
    const auto& ids = channel->second->ids();
    const auto found = channel->first == cursor.channel ? ids.upper_bound(cursor.id) : ids.begin();
    if (found == ids.end()) continue;
    cursor = {channel->first, found->first};
    return found->second.get();
  }
  return nullptr;
}

void CmClient::close(abi::CmChannel handle) {
  auto entry = open_.extract(handle);
  if (!entry) return;
  open_pointers_.erase(entry.mapped().get());
  closed_.push_back(std::move(entry.mapped()));
}

void CmClient::close_all() {
  while (!open_.empty()) close(open_.begin()->first);
}

bool CmClient::dismantle(std::size_t budget) {
  constexpr std::size_t kCostOfSocket = 8;
  while (!closed_.empty() && budget > 0) {
    Channel& channel = *closed_.back();
    const std::size_t cost = channel.ids().size() + channel.unread() + kCostOfSocket;
    if (!channel.dismantle(budget)) break;
    budget -= std::min(budget, cost);
    closed_.pop_back();
  }
  return closed_.empty();
}

}  // namespace rocemu::daemon
