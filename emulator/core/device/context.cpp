#include "emulator/core/device/context.hpp"

#include <fmt/format.h>

#include <limits>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/core/device/sizing.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

using abi::ErrnoError;
using abi::Handle;
using abi::ObjectKind;

Context::Context(Device& device, Client& client) : device_{device}, client_{client} {
  device_.clients_.insert(&client_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): it looks up only handles that its tables hold.
Context::~Context() {
  dismantle(std::numeric_limits<std::size_t>::max());
  device_.clients_.erase(&client_);
}

const std::shared_ptr<void>& Context::find(ObjectKind kind, Handle handle) const {
  const auto found = table(kind).find(handle);
  if (found == table(kind).end()) {
    throw ErrnoError{
        EINVAL, fmt::format("this context has no {} with handle {}", kind, static_cast<unsigned>(handle))};
  }
  return found->second;
}

Handle Context::reserve(ObjectKind kind) {
  if (const std::uint64_t limit = device_limit(kind, device_.limits()); device_.count(kind) >= limit) {
    throw ErrnoError{ENOMEM, fmt::format("{} has reached its {} limit of {}", device_.name(), kind, limit)};
  }
  const auto is_free = [&](Handle handle) {
    return handle != Handle::kNone &&
           std::ranges::none_of(tables_, [&](const Table& t) { return t.contains(handle); });
  };
  ++last_handle_;
  while (!is_free(Handle{last_handle_})) ++last_handle_;
  return Handle{last_handle_};
}

std::shared_ptr<Pd> Context::find_pd(Handle handle) const {
  const bool is_parent = table(ObjectKind::kParentDomain).contains(handle);
  return std::static_pointer_cast<Pd>(find(is_parent ? ObjectKind::kParentDomain : ObjectKind::kPd, handle));
}

void Context::insert(ObjectKind kind, Handle handle, std::shared_ptr<void> object) {
  table(kind).emplace(handle, std::move(object));
  ++device_.object_counts_.at(static_cast<std::size_t>(kind));
}

void Context::erase(ObjectKind kind, Handle handle) {
  if (kind == ObjectKind::kQp) release(*find<Qp>(handle), handle);
  if (kind == ObjectKind::kDeviceMemory) device_.device_memory_in_use_ -= find<DeviceMemory>(handle)->size;
  table(kind).erase(handle);
  --device_.object_counts_.at(static_cast<std::size_t>(kind));
}

abi::QueryPort::Reply Context::serve(const abi::QueryPort& request) const {
  const Port& port = device_.port(request.port);
  const auto saturated = [&](transport::Counter counter) {
    return static_cast<std::uint32_t>(
        std::min<std::uint64_t>(port.counters[counter], std::numeric_limits<std::uint32_t>::max()));
  };
  return {port.state(), port.mtu, saturated(transport::Counter::kDropBadPkey),
          saturated(transport::Counter::kDropBadQkey)};
}

abi::Created Context::serve(const abi::CreateAh& request) {
  const Handle handle = reserve(AddressHandle::kKind);
  device_.port(request.destination.port).check_path(request.destination);
  insert(handle, std::make_shared<AddressHandle>(AddressHandle{find_pd(request.pd)}));
  return {handle};
}

abi::Done Context::serve(const abi::Destroy& request) {
  if (static_cast<std::size_t>(request.kind) >= abi::kObjectKinds)
    throw ErrnoError{EINVAL, "no such kind of object"};
  if (find(request.kind, request.object).use_count() > 1) {
    throw ErrnoError{EBUSY, fmt::format("the {} is still in use", request.kind)};
  }
  if (request.kind == ObjectKind::kQp &&
      device_.groups_.is_attached(find<Qp>(request.object)->pair().context().qpn))
    throw ErrnoError{EBUSY, "the QP is still attached to a multicast group"};
  erase(request.kind, request.object);
  return {};
}

void Context::ring_doorbell(wire::Qpn qpn) {
  ScheduledQp* pair = device_.find_qp(qpn);
  if (pair == nullptr || &pair->context().events != &client_) return;
  pair->check_queues();
  device_.scheduler_.activate(*pair);
  device_.fail_qps_of_overrun_cqs();
}

bool Context::dismantle(std::size_t budget) {
  for (std::size_t index = 0; index < abi::kObjectKinds; ++index) {
    const auto kind = static_cast<ObjectKind>(index);
    for (; !table(kind).empty(); --budget) {
      if (budget == 0) return false;
      erase(kind, table(kind).begin()->first);
    }
  }
  return true;
}

const transport::QueuePair* Context::find_qp(Handle handle) const {
  return table(ObjectKind::kQp).contains(handle) ? &find<Qp>(handle)->pair() : nullptr;
}

const transport::QueuePair* Context::next_qp(Handle& place) const {
  const auto found = table(ObjectKind::kQp).upper_bound(place);
  if (found == table(ObjectKind::kQp).end()) return nullptr;
  place = found->first;
  return &static_cast<const Qp*>(found->second.get())->pair();
}

}  // namespace rocemu::device
