#include "emulator/client/ucma/session.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/check/cq_perturbation.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/placement.hpp"

namespace rocemu::client::ucma {
namespace {

void discard(const CmFile& file, abi::SpentTokens tokens) {
  if (tokens.count == 0 || os::FileIdentity::of(file.descriptor) != file.identity) return;
  std::byte token{};
  for (; tokens.count > 0; --tokens.count) recv(file.descriptor, &token, sizeof token, MSG_DONTWAIT);
}

}  // namespace

std::pair<abi::CmChannel, os::UniqueFd> CmSession::open_channel() {
  const abi::OpenCmChannel request{.is_perturbed = run_settings().has(abi::RunOption::kPerturb) ? 1U : 0U,
                                   .seed = run_settings().seed,
                                   .view = os::own_view()};
  const std::scoped_lock lock{mutex_};
  os::UniqueFd socket;
  const abi::CmChannel channel = control_.call(request, {}, {&socket, 1}).channel;
  return {channel, std::move(socket)};
}

std::optional<CmSession::Delivery> CmSession::take_event(const CmFile& file) {
  const std::scoped_lock lock{mutex_};
  try {
    const abi::TakeCmEvent::Reply reply = control_.call(abi::TakeCmEvent{.channel = file.channel});
    discard(file, reply.spent);
    if (reply.event.id == abi::CmId::kNone) return std::nullopt;
    return deliver(reply.event);
  } catch (const os::DaemonGone&) {
    return synthesize_removal(file.channel);
  }
}

CmSession::Delivery CmSession::deliver(const abi::CmEvent& event) {
  IdRecord& record = record_of(event.id);
  ++record.events_reported;
  check::show_all_completions();
  record.has_been_removed |= event.type == abi::CmEventType::kDeviceRemoval;
  Delivery delivery{.event = event, .uid = record.uid, .is_datagram = record.is_datagram};
  if (event.new_id != abi::CmId::kNone)
    ids_[event.new_id] = {.channel = record.channel, .is_datagram = record.is_datagram};
  if (const auto group = groups_.find(event.group); group != groups_.end()) {
    ++group->second.events_reported;
    delivery.uid = group->second.uid;
  }
  return delivery;
}

CmSession::Delivery CmSession::synthesize_removal(abi::CmChannel channel) {
  for (const auto& [id, record] : ids_) {
    if (record.channel == channel && record.uid != 0 && !record.has_been_removed)
      return deliver({.type = abi::CmEventType::kDeviceRemoval, .id = id});
  }
  throw abi::ErrnoError{ENODEV, "the daemon is gone"};
}

abi::CmId CmSession::create_id(const CmFile& file, abi::PortSpace port_space, abi::QpType type,
                               std::uint64_t uid) {
  const std::scoped_lock lock{mutex_};
  const abi::CmId id =
      control_.call(abi::CreateCmId{.channel = file.channel, .port_space = port_space, .type = type}).id;
  const bool is_datagram =
      port_space == abi::PortSpace::kUdp || (port_space == abi::PortSpace::kIb && type == abi::QpType::kUd);
  ids_[id] = {.channel = file.channel, .is_datagram = is_datagram, .uid = uid};
  return id;
}

void CmSession::accept(const abi::Accept& request, std::optional<std::uint64_t> uid) {
  const std::scoped_lock lock{mutex_};
  IdRecord& record = record_of(request.id);
  control_.call(request);
  record.uid = uid.value_or(record.uid);
}

abi::CmGroup CmSession::join(const abi::JoinGroup& request, std::uint64_t uid) {
  const std::scoped_lock lock{mutex_};
  const abi::CmGroup group = control_.call(request).group;
  groups_[group] = {.id = request.id, .uid = uid};
  return group;
}

template <abi::Request Request>
void CmSession::call_and_drain_tokens(const CmFile& file, const Request& request) {
  if (record_of(request.id).channel != file.channel)
    throw abi::ErrnoError{EINVAL, "the id is of another channel"};
  try {
    discard(file, control_.call(request));
  } catch (const os::DaemonGone&) {
    return;
  } catch (const os::SocketClosed&) {
    return;
  }
}

std::uint32_t CmSession::destroy_id(const CmFile& file, abi::CmId id) {
  const std::scoped_lock lock{mutex_};
  call_and_drain_tokens(file, abi::DestroyCmId{.id = id});
  std::erase_if(groups_, [&](const auto& group) { return group.second.id == id; });
  return ids_.extract(id).mapped().events_reported;
}

std::uint32_t CmSession::migrate_id(const CmFile& from, const CmFile& to, abi::CmId id) {
  const std::scoped_lock lock{mutex_};
  call_and_drain_tokens(from, abi::MigrateCmId{.id = id, .channel = to.channel});
  IdRecord& record = record_of(id);
  record.channel = to.channel;
  return record.events_reported;
}

std::uint32_t CmSession::leave(const CmFile& file, abi::CmGroup group) {
  const std::scoped_lock lock{mutex_};
  const auto found = groups_.find(group);
  if (found == groups_.end()) throw abi::ErrnoError{ENOENT, "this process has not joined that group"};
  call_and_drain_tokens(file, abi::LeaveGroup{.id = found->second.id, .group = group});
  return groups_.extract(found).mapped().events_reported;
}

CmSession::IdRecord& CmSession::record_of(abi::CmId id) {
  const auto found = ids_.find(id);
  if (found == ids_.end()) throw abi::ErrnoError{ENOENT, "this process has no such id"};
  return found->second;
}

}  // namespace rocemu::client::ucma
