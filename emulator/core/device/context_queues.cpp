// A context's completion channels, CQs and SRQs.
#include "emulator/abi/errno_error.hpp"
#include "emulator/core/device/context.hpp"
#include "emulator/core/device/sizing.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

using abi::ErrnoError;
using abi::Handle;

template <typename Queue>
abi::Resize::Reply Context::resize(Queue& queue, std::uint32_t depth, abi::RingShape shape, bool is_final) {
  Rings& rings = queue.rings;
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
  const Handle handle = reserve(Channel::kKind);
  insert(handle, std::make_shared<Channel>());
  return {handle};
}

abi::CreateCq::Reply Context::serve(const abi::CreateCq& request) {
  const Handle handle = reserve(Cq::kKind);
  const std::uint32_t depth = grant_cq_depth(request.depth, device_.limits());
  const abi::RingShape shape = abi::cq_ring_shape(depth);
  auto memory = client_.allocate_ring(shape.bytes());
  const transport::CqSetup setup{.ring = {memory->data(), shape},
                                 .depth = depth,
                                 .handle = handle,
                                 .channel = request.channel,
                                 .has_timestamps = request.has_timestamps != 0,
                                 .events = client_,
                                 .held_events = device_.held_events_,
                                 .counters = device_.port().counters};
  const auto cq = std::make_shared<Cq>(std::move(memory), setup);
  cq->channel = find_if_given<Channel>(request.channel);
  if (request.parent_domain != Handle::kNone)
    cq->parent_domain =
        std::static_pointer_cast<Pd>(find(abi::ObjectKind::kParentDomain, request.parent_domain));
  insert(handle, cq);
  return {.handle = handle, .depth = depth, .ring = cq->rings.current->location()};
}

abi::Resize::Reply Context::serve(const abi::ResizeCq& request) {
  const std::uint32_t depth = grant_cq_depth(request.depth, device_.limits());
  return resize(*find<Cq>(request.queue), depth, abi::cq_ring_shape(depth), request.is_final != 0);
}

abi::Done Context::serve(const abi::ModerateCq& request) {
  find<Cq>(request.cq)->queue.moderate(request.moderation);
  return {};
}

std::shared_ptr<Srq> Context::make_receive_queue(std::shared_ptr<Pd> pd, abi::QueueSize size) {
  return std::make_shared<Srq>(std::move(pd), client_.allocate_ring(abi::receive_ring_shape(size).bytes()),
                               size);
}

abi::CreateSrq::Reply Context::serve(const abi::CreateSrq& request) {
  const Handle handle = reserve(Srq::kKind);
  const auto srq = make_receive_queue(find_pd(request.pd), grant_srq_size(request.size, device_.limits()));
  abi::CreateSrq::Reply reply{.handle = handle, .size = srq->size, .ring = srq->rings.current->location()};
  if (request.xrc_domain != Handle::kNone) {
    srq->xrc_domain = find<XrcDomainHandle>(request.xrc_domain);
    srq->cq = find<Cq>(request.cq);
    const transport::ReceiveResources target{
        .queue = &srq->queue, .cq = &srq->cq->queue, .pd = srq->pd.get()};
    reply.xrc_number = srq->listing.emplace(device_.xrc_domains_, *srq->xrc_domain->xrcd, target).number();
  }
  insert(handle, srq);
  return reply;
}

abi::Resize::Reply Context::serve(const abi::ResizeSrq& request) {
  Srq& srq = *find<Srq>(request.queue);
  const abi::QueueSize size = grant_srq_size({request.depth, srq.size.sges}, device_.limits());
  const abi::Resize::Reply reply =
      resize(srq, size.depth, abi::receive_ring_shape(size), request.is_final != 0);
  if (request.is_final != 0) srq.size = size;
  return reply;
}

abi::Done Context::serve(const abi::ArmSrq& request) {
  Srq& srq = *find<Srq>(request.srq);
  if (request.limit > srq.size.depth)
    throw ErrnoError{EINVAL, fmt::format("srq_limit is {}, and max_wr is {}", request.limit, srq.size.depth)};
  srq.queue.arm(request.limit, [this, handle = request.srq] {
    client_.deliver(Handle::kNone, {.type = abi::EventType::kSrqLimitReached, .object = handle});
  });
  return {};
}

abi::QuerySrq::Reply Context::serve(const abi::QuerySrq& request) const {
  return {find<Srq>(request.srq)->queue.limit()};
}

}  // namespace rocemu::device
