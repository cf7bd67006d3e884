#include "emulator/device/context.hpp"

#include <fmt/format.h>

#include <limits>

#include "emulator/abi/names.hpp"
#include "emulator/abi/refusal.hpp"
#include "emulator/device/sizing.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

using abi::Handle;
using abi::ObjectKind;
using abi::Refusal;

Context::Context(Device& device, Client& client) : device_{device}, client_{client} {
  device_.clients_.insert(&client_);
}

Context::~Context() {
  dismantle(std::numeric_limits<std::size_t>::max());
  device_.clients_.erase(&client_);
}

const std::shared_ptr<void>& Context::find(ObjectKind kind, Handle handle) const {
  const auto found = table(kind).find(handle);
  if (found == table(kind).end()) {
    throw Refusal{EINVAL,
                  fmt::format("this context has no {} with handle {}", kind, static_cast<unsigned>(handle))};
  }
  return found->second;
}

Handle Context::reserve(ObjectKind kind) {
  if (device_.count(kind) == device_limit(kind)) {
    throw Refusal{ENOMEM,
                  fmt::format("{} has reached its {} limit of {}", device_.name(), kind, device_limit(kind))};
  }
  const auto is_free = [&](Handle handle) {
    return handle != Handle::kNone &&
           std::ranges::none_of(tables_, [&](const Table& t) { return t.contains(handle); });
  };
  ++last_handle_;
  while (!is_free(Handle{last_handle_})) ++last_handle_;
  return Handle{last_handle_};
}

template <typename Object>
void Context::insert(Handle handle, std::shared_ptr<Object> object) {
  table(Object::kKind).emplace(handle, std::move(object));
  ++device_.object_counts_.at(static_cast<std::size_t>(Object::kKind));
}

void Context::erase(ObjectKind kind, Handle handle) {
  if (kind == ObjectKind::kQp) {
    ScheduledQp& pair = find<Qp>(handle)->pair;
    device_.save_last_words(pair);
    device_.groups_.detach_from_all(pair.context().qpn);
    device_.qps_.erase(pair.context().qpn);
  }
  table(kind).erase(handle);
  --device_.object_counts_.at(static_cast<std::size_t>(kind));
}

abi::QueryPort::Reply Context::serve(const abi::QueryPort& /*request*/) const {
  const auto saturated = [&](transport::Counter counter) {
    return static_cast<std::uint32_t>(
        std::min<std::uint64_t>(device_.counters()[counter], std::numeric_limits<std::uint32_t>::max()));
  };
  abi::QueryPort::Reply reply{.is_up = device_.port().is_up ? 1U : 0U,
                              .mtu = device_.port().mtu,
                              .pkey_violations = saturated(transport::Counter::kDropBadPkey),
                              .qkey_violations = saturated(transport::Counter::kDropBadQkey)};
  device_.port().interface.copy(reply.interface.data(), reply.interface.size() - 1);
  for (const wire::IpAddress& address : device_.port().gids) reply.gids.at(reply.gid_count++) = address.gid;
  return reply;
}

abi::CreateDomain::Reply Context::serve(const abi::CreateDomain& /*request*/) {
  const Handle handle = reserve(Domain::kKind);
  insert(handle, std::make_shared<Domain>(device_.keys_, client_.address_space()));
  return {handle};
}

abi::RegisterRegion::Reply Context::serve(const abi::RegisterRegion& request) {
  const Handle handle = reserve(Region::kKind);
  const auto region =
      std::make_shared<Region>(device_.keys_, memory::Region{.domain = find<Domain>(request.domain),
                                                             .access = request.access,
                                                             .address = request.address,
                                                             .length = request.length,
                                                             .iova = request.iova});
  insert(handle, region);
  return {.handle = handle, .key = region->key()};
}

abi::CreateAddressHandle::Reply Context::serve(const abi::CreateAddressHandle& request) {
  const Handle handle = reserve(AddressHandle::kKind);
  device_.port().check_path(request.destination);
  insert(handle, std::make_shared<AddressHandle>(AddressHandle{find<Domain>(request.domain)}));
  return {handle};
}

abi::CreateChannel::Reply Context::serve(const abi::CreateChannel& /*request*/) {
  const Handle handle = reserve(Channel::kKind);
  insert(handle, std::make_shared<Channel>());
  return {handle};
}

abi::CreateCq::Reply Context::serve(const abi::CreateCq& request) {
  const Handle handle = reserve(Cq::kKind);
  auto channel = request.channel == Handle::kNone ? nullptr : find<Channel>(request.channel);
  const abi::RingShape shape = abi::completion_ring_shape(grant_cq_depth(request.depth));
  auto memory = client_.allocate_ring(shape.bytes());
  const abi::CreateCq::Reply reply{.handle = handle, .depth = shape.capacity, .ring = memory->location()};

  const transport::CompletionQueue queue{
      {memory->data(), shape}, handle, request.channel, client_, device_.counters_};
  insert(handle, std::make_shared<Cq>(Cq{std::move(channel), std::move(memory), queue}));
  return reply;
}

std::shared_ptr<Srq> Context::make_receive_queue(std::shared_ptr<Domain> domain, abi::QueueSize size) {
  const abi::RingShape shape = abi::receive_ring_shape(size);
  auto memory = client_.allocate_ring(shape.bytes());
  const transport::ReceiveQueue queue{{memory->data(), shape}, size.segments, *domain};
  return std::make_shared<Srq>(Srq{std::move(domain), std::move(memory), queue});
}

abi::CreateSrq::Reply Context::serve(const abi::CreateSrq& request) {
  const Handle handle = reserve(Srq::kKind);
  const abi::QueueSize size = grant_srq_size(request.size);
  const auto srq = make_receive_queue(find<Domain>(request.domain), size);
  insert(handle, srq);
  return {.handle = handle, .size = size, .ring = srq->memory->location()};
}

abi::CreateQp::Reply Context::serve(const abi::CreateQp& request) {
  if (request.type < abi::QpType::kRc || request.type > abi::QpType::kUd) {
    throw Refusal{EOPNOTSUPP, "qp_type must be RC, UC or UD"};
  }
  const Handle handle = reserve(Qp::kKind);
  const bool shares_receives = request.srq != Handle::kNone;
  const abi::QpCapacity capacity = grant_qp_capacity(request.capacity, shares_receives);
  const abi::RingShape shape = abi::send_ring_shape(capacity);

  QpResources held;
  held.domain = find<Domain>(request.domain);
  held.send_cq = find<Cq>(request.send_cq);
  held.receive_cq = find<Cq>(request.receive_cq);
  held.receives =
      shares_receives ? find<Srq>(request.srq) : make_receive_queue(held.domain, capacity.receive);
  held.send_memory = client_.allocate_ring(shape.bytes());

  const transport::QpSetup setup{.type = request.type,
                                 .qpn = device_.unused_qpn(),
                                 .handle = handle,
                                 .capacity = capacity,
                                 .send_ring = {held.send_memory->data(), shape},
                                 .shares_receives = shares_receives,
                                 .receive_queue = held.receives->queue,
                                 .send_cq = held.send_cq->queue,
                                 .receive_cq = held.receive_cq->queue,
                                 .domain = *held.domain,
                                 .port = device_.port(),
                                 .events = client_,
                                 .first_requests = device_.cm_,
                                 .counters = device_.counters_};
  const auto qp = std::make_shared<Qp>(std::move(held), setup);
  insert(handle, qp);
  device_.qps_.emplace(setup.qpn, &qp->pair);
  return {.handle = handle,
          .qpn = raw(setup.qpn),
          .capacity = capacity,
          .send_ring = qp->resources.send_memory->location(),
          .receive_ring = qp->resources.receives->memory->location()};
}

abi::ModifyQp::Reply Context::serve(const abi::ModifyQp& request) {
  ScheduledQp& pair = find<Qp>(request.qp)->pair;
  device_.save_last_words(pair);
  pair.modify(request.mask, request.attributes);
  device_.scheduler_.activate(pair);
  device_.fail_qps_of_overrun_cqs();
  return {};
}

abi::QueryQp::Reply Context::serve(const abi::QueryQp& request) const {
  return find<Qp>(request.qp)->pair.query();
}

abi::AttachToGroup::Reply Context::serve(const abi::AttachToGroup& request) {
  const transport::QpContext& qp = find<Qp>(request.qp)->pair.context();
  if (qp.type != abi::QpType::kUd) throw Refusal{EINVAL, "only a UD QP can be attached to a group"};
  device_.groups_.attach(qp.qpn, {request.group});
  return {};
}

abi::DetachFromGroup::Reply Context::serve(const abi::DetachFromGroup& request) {
  device_.groups_.detach(find<Qp>(request.qp)->pair.context().qpn, {request.group});
  return {};
}

abi::Destroy::Reply Context::serve(const abi::Destroy& request) {
  if (static_cast<std::size_t>(request.kind) >= abi::kObjectKinds)
    throw Refusal{EINVAL, "no such kind of object"};
  if (find(request.kind, request.object).use_count() > 1) {
    throw Refusal{EBUSY, fmt::format("the {} is still in use", request.kind)};
  }
  if (request.kind == ObjectKind::kQp &&
      device_.groups_.is_attached(find<Qp>(request.object)->pair.context().qpn))
    throw Refusal{EBUSY, "the QP is still attached to a multicast group"};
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

std::vector<const transport::QueuePair*> Context::queue_pairs() const {
  std::vector<const transport::QueuePair*> pairs;
  for (const auto& [handle, qp] : table(ObjectKind::kQp))
    pairs.push_back(&static_cast<const Qp*>(qp.get())->pair);
  return pairs;
}

}  // namespace rocemu::device
