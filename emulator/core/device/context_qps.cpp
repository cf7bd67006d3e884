// A context's QPs, and its handles to those that XRC shares.
#include "emulator/abi/errno_error.hpp"
#include "emulator/core/device/context.hpp"
#include "emulator/core/device/sizing.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

using abi::ErrnoError;
using abi::Handle;

abi::Created Context::serve(const abi::OpenXrcDomain& request, std::optional<SharedFile> file) {
  const Handle handle = reserve(XrcDomainHandle::kKind);
  insert(handle, std::make_shared<XrcDomainHandle>(
                     XrcDomainHandle{device_.xrc_domains_.open(request, std::move(file))}));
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
    throw ErrnoError{EOPNOTSUPP, "qp_type must be RC, UC, UD, XRC_SEND or XRC_RECV"};
  const Handle handle = reserve(Qp::kKind);
  if (request.type == abi::QpType::kXrcReceive) return create_xrc_receiver(handle, request.xrc_domain);

  const bool only_sends = request.type == abi::QpType::kXrcSend;
  const bool shares_receives = request.srq != Handle::kNone && !only_sends;
  const abi::QpCapacity capacity =
      grant_qp_capacity(request.capacity, !shares_receives && !only_sends, device_.limits());
  const abi::RingShape shape = abi::send_ring_shape(capacity);

  const auto qp = std::make_shared<Qp>();
  qp->pd = find_pd(request.pd);
  qp->send_cq = find<Cq>(request.send_cq);
  qp->receive_cq = only_sends ? qp->send_cq : find<Cq>(request.receive_cq);
  qp->receives = shares_receives ? find<Srq>(request.srq) : make_receive_queue(qp->pd, capacity.receive);
  if (qp->receives->listing) throw ErrnoError{EINVAL, "srq is an XRC SRQ, which only XRC requests can name"};
  qp->send_memory = client_.allocate_ring(shape.bytes());

  transport::QpSetup setup = bare_setup(request.type, handle);
  setup.identity.capacity = capacity;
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
  const std::shared_ptr<XrcDomainHandle> xrcd = find<XrcDomainHandle>(xrc_domain);
  const transport::QpSetup setup = bare_setup(abi::QpType::kXrcReceive, handle);
  const auto receiver = std::make_shared<XrcReceiver>(xrcd->xrcd, setup);
  insert_xrc_receiver(handle, xrcd, receiver);
  device_.qps_.emplace(setup.identity.qpn, &receiver->pair());
  return {.handle = handle, .qpn = raw(setup.identity.qpn)};
}

abi::Created Context::serve(const abi::OpenQp& request) {
  const Handle handle = reserve(Qp::kKind);
  const std::shared_ptr<XrcDomainHandle> xrcd = find<XrcDomainHandle>(request.xrc_domain);
  const auto found = xrcd->xrcd->receivers.find(wire::Qpn{request.qpn});
  if (found == xrcd->xrcd->receivers.end())
    throw ErrnoError{EINVAL, fmt::format("the XRC domain has no XRC_RECV QP {}", wire::Qpn{request.qpn})};
  insert_xrc_receiver(handle, xrcd, found->second->shared_from_this());
  return {handle};
}

void Context::insert_xrc_receiver(Handle handle, std::shared_ptr<XrcDomainHandle> xrcd,
                                  std::shared_ptr<XrcReceiver> receiver) {
  const auto qp = std::make_shared<Qp>(Qp{.xrc_domain = std::move(xrcd), .receiver = std::move(receiver)});
  insert(handle, qp);
  qp->receiver->open(client_, handle);
}

void Context::release(const Qp& qp, Handle handle) {
  if (qp.receiver) qp.receiver->close(client_, handle);
  if (qp.receiver && qp.receiver->is_open()) return;
  const wire::Qpn qpn = qp.pair().context().qpn;
  device_.save_pending_acks(qp.pair());
  device_.groups_.detach_from_all(qpn);
  device_.qps_.erase(qpn);
  device_.destroyed_qps_.note(qpn, qp.pair().context().path.dest_qp());
}

abi::Done Context::serve(const abi::ModifyQp& request) {
  ScheduledQp& pair = find<Qp>(request.qp)->pair();
  device_.save_pending_acks(pair);
  pair.modify(request.mask, request.attributes);
  device_.scheduler_.activate(pair);
  device_.fail_qps_of_overrun_cqs();
  return {};
}

abi::QueryQp::Reply Context::serve(const abi::QueryQp& request) const {
  return find<Qp>(request.qp)->pair().query();
}

abi::Done Context::serve(const abi::AttachToGroup& request) {
  const transport::QpContext& qp = find<Qp>(request.qp)->pair().context();
  if (qp.type != abi::QpType::kUd) throw ErrnoError{EINVAL, "only a UD QP can be attached to a group"};
  device_.groups_.attach(qp.qpn, {request.group});
  return {};
}

abi::Done Context::serve(const abi::DetachFromGroup& request) {
  device_.groups_.detach(find<Qp>(request.qp)->pair().context().qpn, {request.group});
  return {};
}

}  // namespace rocemu::device
