#include "emulator/core/device/context.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <utility>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/core/device/sizing.hpp"
#include "emulator/core/transport/routing.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

using abi::ErrnoError;
using abi::Handle;
using abi::ObjectKind;

Context::Context(Device& device, Client& client) : device_{device}, client_{client} {
  device_.clients_.insert(&client_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): it looks up only handles that its table holds.
Context::~Context() {
  dismantle(std::numeric_limits<std::size_t>::max());
  device_.clients_.erase(&client_);
}

Handle Context::reserve(ObjectKind kind) {
  // QPs and WQs take their numbers from one range.
  const std::uint64_t count = kind == ObjectKind::kQp || kind == ObjectKind::kWq
                                  ? device_.count(ObjectKind::kQp) + device_.count(ObjectKind::kWq)
                                  : device_.count(kind);
  if (const std::uint64_t limit = device_limit(kind, device_.limits()); count >= limit) {
    throw ErrnoError{ENOMEM, fmt::format("{} has reached its {} limit of {}", device_.name(), kind, limit)};
  }
  return objects_.unused_handle();
}

std::shared_ptr<PdObject> Context::find_pd(Handle handle) const {
  const bool is_parent = objects_.contains(ObjectKind::kParentDomain, handle);
  return objects_.find<PdObject>(handle, is_parent ? ObjectKind::kParentDomain : ObjectKind::kPd);
}

std::uint32_t Context::next_number(ObjectKind kind) {
  return ++device_.last_numbers_.at(static_cast<std::size_t>(kind));
}

void Context::insert(ObjectKind kind, Handle handle, std::shared_ptr<void> object) {
  objects_.insert(kind, handle, std::move(object));
  ++device_.object_counts_.at(static_cast<std::size_t>(kind));
}

void Context::erase(ObjectKind kind, Handle handle) {
  if (kind == ObjectKind::kQp) release(*objects_.find<QpObject>(handle), handle);
  if (kind == ObjectKind::kWq) release(*objects_.find<WqObject>(handle), handle);
  if (kind == ObjectKind::kDeviceMemory)
    device_.device_memory_in_use_ -= objects_.find<DmObject>(handle)->size;
  objects_.erase(kind, handle);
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
  const Handle handle = reserve(AhObject::kKind);
  transport::check_path(device_.port(request.destination.port), request.destination);
  insert(handle, std::make_shared<AhObject>(AhObject{find_pd(request.pd)}));
  return {handle};
}

abi::Done Context::serve(const abi::Destroy& request) {
  if (static_cast<std::size_t>(request.kind) >= abi::kObjectKinds)
    throw ErrnoError{EINVAL, "no such kind of object"};
  if (objects_.is_in_use(request.kind, request.object)) {
    throw ErrnoError{EBUSY, fmt::format("the {} is still in use", request.kind)};
  }
  if (request.kind == ObjectKind::kQp &&
      device_.groups_.is_attached(objects_.find<QpObject>(request.object)->pair().context().qpn))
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
    for (; objects_.count(kind) > 0; --budget) {
      if (budget == 0) return false;
      erase(kind, objects_.next(kind, Handle::kNone));
    }
  }
  return true;
}

const transport::QueuePair* Context::find_qp(Handle handle) const {
  if (objects_.contains(ObjectKind::kWq, handle)) return &objects_.find<WqObject>(handle)->pair();
  return objects_.contains(ObjectKind::kQp, handle) ? &objects_.find<QpObject>(handle)->pair() : nullptr;
}

const transport::QueuePair* Context::next_qp(Handle& place) const {
  const Handle qp = objects_.next(ObjectKind::kQp, place);
  const Handle wq = objects_.next(ObjectKind::kWq, place);
  const Handle next = qp == Handle::kNone || (wq != Handle::kNone && wq < qp) ? wq : qp;
  if (next == Handle::kNone) return nullptr;
  place = next;
  return find_qp(next);
}

const steering::Rss* Context::find_rss(Handle handle) const {
  return objects_.contains(ObjectKind::kQp, handle) ? objects_.find<QpObject>(handle)->rss.get() : nullptr;
}

// PDs, MRs, MWs and device memory

abi::Created Context::serve(const abi::AllocPd& request) {
  const ObjectKind kind = request.base != Handle::kNone ? ObjectKind::kParentDomain : PdObject::kKind;
  const Handle handle = reserve(kind);
  const std::shared_ptr<PdObject> base = objects_.find_if_given<PdObject>(request.base);
  const auto pd = std::make_shared<PdObject>(device_.keys_, base);
  pd->number = base ? base->number : next_number(kind);
  insert(kind, handle, pd);
  return {handle};
}

memory::Mr Context::describe_mr(const abi::RegisterMr& request) const {
  if (request.is_null != 0) {
    // As on mlx5, where one key serves the whole device: it holds no PD, and peers can use it too.
    find_pd(request.pd);
    return {.access = {abi::Access::kLocalWrite, abi::Access::kRemoteWrite, abi::Access::kRemoteRead},
            .length = std::numeric_limits<std::uint64_t>::max(),
            .space = &device_.null_space_};
  }
  memory::AddressSpace& space = client_.address_space();
  const memory::Mr mr{.pd = find_pd(request.pd),
                      .access = request.access,
                      .address = request.address,
                      .length = request.length,
                      .iova = request.access.has(abi::Access::kZeroBased) ? 0 : request.iova,
                      .space = request.access.has(abi::Access::kOnDemand) ? &space.on_demand() : &space};
  if (request.is_implicit() && request.iova != 0) throw ErrnoError{EINVAL, "an implicit region has no iova"};
  check_mr(mr);
  if (const std::uint64_t most = device_.limits().max_mr_size; mr.length > most && !request.is_implicit())
    throw ErrnoError{EINVAL, fmt::format("length is {}, and max_mr_size is {}", mr.length, most)};
  return mr;
}

abi::CreatedKey Context::serve(const abi::RegisterMr& request) {
  const Handle handle = reserve(MrObject::kKind);
  const auto mr = std::make_shared<MrObject>(device_.keys_, describe_mr(request));
  mr->device_memory = objects_.find_if_given<DmObject>(request.device_memory);
  mr->is_null = request.is_null != 0;
  insert(handle, mr);
  return {.handle = handle, .key = mr->key()};
}

abi::Done Context::serve(const abi::ReregisterMr& request) {
  const std::shared_ptr<MrObject> mr = objects_.find<MrObject>(request.mr);
  if (mr->is_null || mr->device_memory || request.replacement.is_null != 0)
    throw ErrnoError{EINVAL, "neither the null region nor one of device memory can be registered again"};
  if (mr->bound_mws > 0) throw ErrnoError{EBUSY, "windows are bound to the region"};
  mr->mr = describe_mr(request.replacement);
  mr->watch.reset();
  mr->mapping.reset();
  mr->is_valid = true;
  return {};
}

void Context::map_mr(Handle handle, std::unique_ptr<memory::AddressSpace> mapping) {
  const std::shared_ptr<MrObject> mr = objects_.find<MrObject>(handle);
  if (mr->mr.space != &client_.address_space() || mr->bound_mws > 0)
    throw ErrnoError{EINVAL, "only a new, plain region can be mapped"};
  mr->mapping = std::move(mapping);
  mr->mr.space = mr->mapping.get();
}

abi::WatchMr::Reply Context::serve(const abi::WatchMr& request) {
  const std::shared_ptr<MrObject> mr = objects_.find<MrObject>(request.mr);
  if (!mr->watch) {
    mr->watch = std::make_unique<memory::AccessWatch>(*mr->mr.space);
    mr->mr.space = mr->watch.get();
  }
  return mr->watch->serve(request);
}

abi::LocateOnDemand::Reply Context::serve(const abi::LocateOnDemand& request) const {
  const auto found = find_pd(request.pd)->translate(request.sge, {.rights = request.rights});
  if (found.error) {
    const int code =
        *found.error == memory::AccessError::kMissingRight || *found.error == memory::AccessError::kWrongPd
            ? EPERM
            : EFAULT;
    throw ErrnoError{code, fmt::format("sg_list: {}", *found.error)};
  }
  if (!found.mr->access.has(abi::Access::kOnDemand))
    throw ErrnoError{EINVAL, "sg_list: the region lacks IBV_ACCESS_ON_DEMAND"};
  return {found.address};
}

abi::CreatedKey Context::serve(const abi::AllocMw& request) {
  if (request.type != abi::MwType::kOne && request.type != abi::MwType::kTwo)
    throw ErrnoError{EINVAL, "type must be 1 or 2"};
  const Handle handle = reserve(MwObject::kKind);
  const auto mw =
      std::make_shared<MwObject>(device_.keys_, memory::Mr{.pd = find_pd(request.pd)}, request.type);
  insert(handle, mw);
  return {.handle = handle, .key = mw->key()};
}

abi::Created Context::serve(const abi::AllocateDeviceMemory& request) {
  const std::uint64_t most = device_.limits().max_dm_size;
  if (request.size == 0 || request.size > most)
    throw ErrnoError{EINVAL, fmt::format("length is {}, and must be from 1 to {}", request.size, most)};
  const Handle handle = reserve(DmObject::kKind);
  if (const std::uint64_t left = most - device_.device_memory_in_use_; request.size > left)
    throw ErrnoError{ENOMEM, fmt::format("{} has only {} bytes of device memory left", device_.name(), left)};
  insert(handle, std::make_shared<DmObject>(DmObject{request.size}));
  device_.device_memory_in_use_ += request.size;
  return {handle};
}

// Completion channels, CQs and SRQs

template <typename Queue>
abi::Resize::Reply Context::resize(Queue& queue, std::uint32_t depth, abi::RingShape shape, bool is_final) {
  ResizableRing& rings = queue.rings;
  if (!is_final) {
    rings.next = client_.allocate_ring(shape.bytes());
    rings.next_depth = depth;
    return {.depth = depth, .ring = rings.next->location()};
  }
  std::unique_ptr<RingMemory> next = std::move(rings.next);
  if (!next || rings.next_depth != depth) throw ErrnoError{EINVAL, "no ring of that size has been set aside"};
  queue.queue.move_to({next->data(), shape}, depth);
  rings.current = std::move(next);
  return {.depth = depth, .ring = rings.current->location()};
}

abi::Created Context::serve(const abi::CreateChannel& /*request*/) {
  const Handle handle = reserve(CompChannelObject::kKind);
  insert(handle, std::make_shared<CompChannelObject>());
  return {handle};
}

abi::CreateCq::Reply Context::serve(const abi::CreateCq& request) {
  const Handle handle = reserve(CqObject::kKind);
  const std::uint32_t depth = grant_cq_depth(request.depth, device_.limits(), client_.sizing());
  const abi::RingShape shape = abi::cq_ring_shape(depth);
  auto memory = client_.allocate_ring(shape.bytes());
  const transport::CqSetup setup{.ring = {memory->data(), shape},
                                 .depth = depth,
                                 .handle = handle,
                                 .channel = request.channel,
                                 .has_timestamps = request.has_timestamps != 0,
                                 .events = client_,
                                 .moderation_timers = device_.moderation_timers_,
                                 .overrun_cqs = device_.overrun_cqs_,
                                 .counters = device_.port().counters};
  const auto cq = std::make_shared<CqObject>(std::move(memory), setup);
  cq->channel = objects_.find_if_given<CompChannelObject>(request.channel);
  cq->parent_domain = objects_.find_if_given<PdObject>(request.parent_domain, ObjectKind::kParentDomain);
  insert(handle, cq);
  return {.handle = handle, .depth = depth, .ring = cq->rings.current->location()};
}

abi::Resize::Reply Context::serve(const abi::ResizeCq& request) {
  const std::uint32_t depth = grant_cq_depth(request.depth, device_.limits(), client_.sizing());
  return resize(*objects_.find<CqObject>(request.queue), depth, abi::cq_ring_shape(depth),
                request.is_final != 0);
}

abi::Done Context::serve(const abi::ModerateCq& request) {
  objects_.find<CqObject>(request.cq)->queue.moderate(request.moderation);
  return {};
}

std::shared_ptr<SrqObject> Context::make_receive_queue(std::shared_ptr<PdObject> pd, abi::QueueSize size) {
  return std::make_shared<SrqObject>(std::move(pd),
                                     client_.allocate_ring(abi::receive_ring_shape(size).bytes()), size);
}

abi::CreateSrq::Reply Context::serve(const abi::CreateSrq& request) {
  const Handle handle = reserve(SrqObject::kKind);
  const auto srq = make_receive_queue(find_pd(request.pd),
                                      grant_srq_size(request.size, device_.limits(), client_.sizing()));
  abi::CreateSrq::Reply reply{.handle = handle, .size = srq->size, .ring = srq->rings.current->location()};
  if (request.xrc_domain != Handle::kNone) {
    srq->xrc_domain = objects_.find<XrcdObject>(request.xrc_domain);
    srq->cq = objects_.find<CqObject>(request.cq);
    const transport::ReceiveResources target{
        .queue = &srq->queue, .cq = &srq->cq->queue, .pd = srq->pd.get()};
    reply.xrc_number =
        srq->registration.emplace(device_.xrc_domains_, *srq->xrc_domain->xrcd, target).number();
  }
  insert(handle, srq);
  return reply;
}

abi::Resize::Reply Context::serve(const abi::ResizeSrq& request) {
  SrqObject& srq = *objects_.find<SrqObject>(request.queue);
  const abi::QueueSize size =
      grant_srq_size({request.depth, srq.size.sges}, device_.limits(), client_.sizing());
  const abi::Resize::Reply reply =
      resize(srq, size.depth, abi::receive_ring_shape(size), request.is_final != 0);
  if (request.is_final != 0) srq.size = size;
  return reply;
}

abi::Done Context::serve(const abi::ArmSrq& request) {
  SrqObject& srq = *objects_.find<SrqObject>(request.srq);
  if (request.limit > srq.size.depth)
    throw ErrnoError{EINVAL, fmt::format("srq_limit is {}, and max_wr is {}", request.limit, srq.size.depth)};
  srq.queue.arm(request.limit, [this, handle = request.srq] {
    client_.deliver(Handle::kNone, {.type = abi::EventType::kSrqLimitReached, .object = handle});
  });
  return {};
}

abi::QuerySrq::Reply Context::serve(const abi::QuerySrq& request) const {
  return {objects_.find<SrqObject>(request.srq)->queue.limit()};
}

// QPs and XRC domains

abi::Created Context::serve(const abi::OpenXrcDomain& request, std::optional<SharedFile> file) {
  const Handle handle = reserve(XrcdObject::kKind);
  insert(handle,
         std::make_shared<XrcdObject>(XrcdObject{device_.xrc_domains_.open(request, std::move(file))}));
  return {handle};
}

transport::QpSetup Context::bare_setup(abi::QpType type, Handle handle) {
  return {.identity = {.type = type,
                       .qpn = device_.unused_qpn(),
                       .serial = memory::QpSerial{++device_.qps_created_},
                       .handle = handle,
                       .events = client_},
          .sq = {.ring = {nullptr, {}}},
          .ports = device_.local_ports_,
          .limits = device_.limits_,
          .first_requests = device_};
}

abi::CreateQp::Reply Context::serve(const abi::CreateQp& request) {
  if (!is_known(request.type))
    throw ErrnoError{EOPNOTSUPP, fmt::format("qp_type must be {}", abi::kKnownQpTypes)};
  if (is_raw(request.type))
    require_right_to_raw_packets();
  else if (request.strips_vlan != 0 || request.capacity.tso_header_bytes != 0)
    throw ErrnoError{EOPNOTSUPP, "only a raw packet QP can strip VLAN tags, or have max_tso_header"};
  const Handle handle = reserve(QpObject::kKind);
  return request.type == abi::QpType::kXrcReceive ? create_xrc_receiver(handle, request.xrc_domain)
                                                  : create_with_queues<QpObject>(handle, request);
}

template <typename Object>
abi::CreateQp::Reply Context::create_with_queues(Handle handle, const abi::CreateQp& request) {
  const bool only_sends = request.type == abi::QpType::kXrcSend;
  const bool shares_receives = request.srq != Handle::kNone && !only_sends;
  const abi::QpCapacity capacity = grant_qp_capacity(request.capacity, !shares_receives && !only_sends,
                                                     device_.limits(), client_.sizing());
  const abi::RingShape shape = abi::send_ring_shape(capacity);

  const auto qp = std::make_shared<Object>();
  qp->pd = find_pd(request.pd);
  qp->send_cq = objects_.find<CqObject>(request.send_cq);
  qp->receive_cq = only_sends ? qp->send_cq : objects_.find<CqObject>(request.receive_cq);
  qp->receives =
      shares_receives ? objects_.find<SrqObject>(request.srq) : make_receive_queue(qp->pd, capacity.receive);
  if (qp->receives->registration)
    throw ErrnoError{EINVAL, "srq is an XRC SRQ, which only XRC requests can name"};
  qp->send_memory = client_.allocate_ring(shape.bytes());

  transport::QpSetup setup = bare_setup(request.type, handle);
  setup.identity.capacity = capacity;
  setup.strips_vlan = request.strips_vlan != 0;
  setup.sq = {.ring = {qp->send_memory->data(), shape}, .cq = &qp->send_cq->queue, .pd = qp->pd.get()};
  setup.rq = {{.queue = &qp->receives->queue, .cq = &qp->receive_cq->queue, .pd = qp->pd.get()},
              shares_receives};
  qp->own = std::make_unique<ScheduledQp>(setup);
  insert(handle, qp);
  device_.qps_.emplace(setup.identity.qpn, qp->own.get());
  return {.handle = handle,
          .qpn = raw(setup.identity.qpn),
          .capacity = capacity,
          .send_ring = qp->send_memory->location(),
          .receive_ring = qp->receives->rings.current->location()};
}

abi::CreateQp::Reply Context::create_xrc_receiver(Handle handle, Handle xrc_domain) {
  const std::shared_ptr<XrcdObject> xrcd = objects_.find<XrcdObject>(xrc_domain);
  const transport::QpSetup setup = bare_setup(abi::QpType::kXrcReceive, handle);
  const auto receiver = std::make_shared<XrcReceiver>(xrcd->xrcd, setup);
  insert_xrc_receiver(handle, xrcd, receiver);
  device_.qps_.emplace(setup.identity.qpn, &receiver->pair());
  return {.handle = handle, .qpn = raw(setup.identity.qpn)};
}

abi::Created Context::serve(const abi::OpenQp& request) {
  const Handle handle = reserve(QpObject::kKind);
  const std::shared_ptr<XrcdObject> xrcd = objects_.find<XrcdObject>(request.xrc_domain);
  const auto found = xrcd->xrcd->receivers.find(wire::Qpn{request.qpn});
  if (found == xrcd->xrcd->receivers.end())
    throw ErrnoError{EINVAL, fmt::format("the XRC domain has no XRC_RECV QP {}", wire::Qpn{request.qpn})};
  insert_xrc_receiver(handle, xrcd, found->second->shared_from_this());
  return {handle};
}

void Context::insert_xrc_receiver(Handle handle, std::shared_ptr<XrcdObject> xrcd,
                                  std::shared_ptr<XrcReceiver> receiver) {
  const auto qp =
      std::make_shared<QpObject>(QpObject{.xrc_domain = std::move(xrcd), .receiver = std::move(receiver)});
  insert(handle, qp);
  qp->receiver->open(client_, handle);
}

void Context::release(const QpObject& qp, Handle handle) {
  if (qp.receiver) qp.receiver->close(client_, handle);
  if (qp.receiver && qp.receiver->is_open()) return;
  const wire::Qpn qpn = qp.pair().context().qpn;
  device_.save_pending_acks(qp.pair());
  device_.groups_.detach_from_all(qpn);
  device_.qps_.erase(qpn);
  const std::optional<transport::ResponderView> responder = qp.pair().responder();
  device_.destroyed_qps_.note({.qpn = qpn,
                               .peer = qp.pair().context().path.dest_qp(),
                               .was_rnr_nak_forced = responder && responder->was_rnr_nak_forced});
}

ScheduledQp& Context::qp_with_attributes(Handle handle) const {
  const std::shared_ptr<QpObject> qp = objects_.find<QpObject>(handle);
  if (qp->rss) throw ErrnoError{EOPNOTSUPP, "an RSS QP has no state or attributes: its WQs have"};
  return qp->pair();
}

void Context::modify(ScheduledQp& qp, transport::AttributeMask mask, const abi::QpAttributes& attributes) {
  device_.save_pending_acks(qp);
  qp.modify(mask, attributes);
  device_.scheduler_.activate(qp);
  device_.fail_qps_of_overrun_cqs();
}

abi::Done Context::serve(const abi::ModifyQp& request) {
  modify(qp_with_attributes(request.qp), request.mask, request.attributes);
  return {};
}

abi::QueryQp::Reply Context::serve(const abi::QueryQp& request) const {
  return qp_with_attributes(request.qp).query();
}

abi::Done Context::serve(const abi::AttachToGroup& request) {
  const transport::QpContext& qp = objects_.find<QpObject>(request.qp)->pair().context();
  if (qp.type != abi::QpType::kUd) throw ErrnoError{EINVAL, "only a UD QP can be attached to a group"};
  device_.groups_.attach(qp.qpn, {request.group});
  return {};
}

abi::Done Context::serve(const abi::DetachFromGroup& request) {
  device_.groups_.detach(objects_.find<QpObject>(request.qp)->pair().context().qpn, {request.group});
  return {};
}

// WQs, RSS and flow rules

void Context::require_right_to_raw_packets() const {
  if (client_.may_use_raw_packets()) return;
  throw ErrnoError{
      EPERM,
      "a raw packet QP can read and forge other programs' traffic, so only root and the user who "
      "started the daemon may create one"};
}

abi::CreateWq::Reply Context::serve(const abi::CreateWq& request) {
  return create_with_queues<WqObject>(
      reserve(WqObject::kKind),
      {.type = abi::QpType::kReceiveWq,
       .pd = request.pd,
       .send_cq = request.cq,
       .receive_cq = request.cq,
       .capacity = {.receive = grant_wq_size(request.size, device_.limits(), client_.sizing())},
       .strips_vlan = request.strips_vlan});
}

abi::Done Context::serve(const abi::ModifyWq& request) {
  using enum abi::WqAttribute;
  // In the order of `abi::WqState`.
  constexpr std::array kStates{abi::QpState::kReset, abi::QpState::kReadyToReceive, abi::QpState::kError};
  ScheduledQp& wq = objects_.find<WqObject>(request.wq)->pair();
  const auto current =
      static_cast<abi::WqState>(std::ranges::find(kStates, wq.context().attributes.state) - kStates.begin());
  const abi::WqState next = request.mask.has(kState) ? request.state : current;
  if (request.mask.has(kCurrentState) && request.current_state != current)
    throw ErrnoError{EINVAL,
                     fmt::format("curr_wq_state is {}, but the WQ is in {}", request.current_state, current)};
  if (next > abi::WqState::kError || (current == abi::WqState::kReset && next == abi::WqState::kError) ||
      (current == abi::WqState::kError && next == abi::WqState::kReady))
    throw ErrnoError{EINVAL, fmt::format("wq_state: a WQ cannot go from {} to {}", current, next)};
  if (next != current)
    modify(wq, {abi::QpAttribute::kState}, {.state = kStates.at(static_cast<std::size_t>(next))});
  if (request.mask.has(kVlanStripping)) wq.set_vlan_stripping(request.strips_vlan != 0);
  return {};
}

abi::Created Context::serve(const abi::CreateIndirectionTable& request) {
  if (request.log_size > abi::kMaxLogIndirectionEntries)
    throw ErrnoError{EINVAL, fmt::format("log_ind_tbl_size is {}, and at most {}", request.log_size,
                                         abi::kMaxLogIndirectionEntries)};
  const Handle handle = reserve(IndirectionTableObject::kKind);
  const auto table = std::make_shared<IndirectionTableObject>();
  for (const Handle wq : std::span{request.wqs}.first(std::size_t{1} << request.log_size))
    table->entries.push_back(&table->wqs.emplace_back(objects_.find<WqObject>(wq))->pair());
  insert(handle, table);
  return {handle};
}

abi::CreateRssQp::Reply Context::serve(const abi::CreateRssQp& request) {
  require_right_to_raw_packets();
  const Handle handle = reserve(QpObject::kKind);
  const auto qp = std::make_shared<QpObject>();
  qp->pd = find_pd(request.pd);
  qp->table = objects_.find<IndirectionTableObject>(request.table);
  qp->rss = std::make_unique<steering::Rss>(request.fields, request.key, qp->table->entries);
  // A QP publishes its state in the header of its send ring, even if it has no queue.
  qp->send_memory = client_.allocate_ring(abi::RingShape{}.bytes());
  transport::QpSetup setup = bare_setup(abi::QpType::kRss, handle);
  setup.sq.ring = {qp->send_memory->data(), {}};
  setup.rq.is_shared = true;
  qp->own = std::make_unique<ScheduledQp>(setup);
  insert(handle, qp);
  device_.qps_.emplace(setup.identity.qpn, qp->own.get());
  return {.handle = handle, .qpn = raw(setup.identity.qpn)};
}

abi::Created Context::serve(const abi::CreateFlowCounters& /*request*/) {
  const Handle handle = reserve(FlowCountersObject::kKind);
  insert(handle, std::make_shared<FlowCountersObject>());
  return {handle};
}

abi::FlowCounts Context::serve(const abi::ReadFlowCounters& request) const {
  if (!objects_.is_in_use(FlowCountersObject::kKind, request.counters))
    throw ErrnoError{EINVAL, "the counters can be read only while a flow rule counts with them"};
  return *objects_.find<FlowCountersObject>(request.counters);
}

abi::Created Context::serve(const abi::CreateFlow& request) {
  const Handle handle = reserve(FlowObject::kKind);
  const std::shared_ptr<QpObject> qp = objects_.find<QpObject>(request.qp);
  const transport::QpContext& receiver = qp->pair().context();
  // As on Linux, flow rules are meant for UD QPs too, but only on InfiniBand.
  if (!is_raw(receiver.type))
    throw ErrnoError{receiver.type == abi::QpType::kUd ? EOPNOTSUPP : EINVAL,
                     "only a raw packet QP can have flow rules"};
  const steering::FlowRule rule = steering::FlowRule::parse(request);
  Port& port = device_.port(request.port != 0 ? request.port : receiver.path.port().number);
  insert(handle, std::make_shared<FlowObject>(rule, port.flow_steering(), qp,
                                              objects_.find_if_given<FlowCountersObject>(request.counters)));
  return {handle};
}

}  // namespace rocemu::device
