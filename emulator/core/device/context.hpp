// The device's side of one `ibv_context`: a client's objects, and the control requests that manage them.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <utility>

#include "emulator/abi/raw_packet.hpp"
#include "emulator/core/device/device.hpp"
#include "emulator/core/device/handle_table.hpp"
#include "emulator/core/device/objects.hpp"

namespace rocemu::device {

/// Every request is untrusted. A request that cannot be served throws `ErrnoError` and changes nothing.
class Context {
 public:
  Context(Device& device, Client& client);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  abi::QueryPort::Reply serve(const abi::QueryPort& request) const;
  abi::Created serve(const abi::CreateAh& request);
  abi::Done serve(const abi::Destroy& request);

  // PDs, MRs, MWs and device memory
  abi::Created serve(const abi::AllocPd& request);
  abi::CreatedKey serve(const abi::RegisterMr& request);
  abi::Done serve(const abi::ReregisterMr& request);
  /// Gives an MR a faster way to its pages than the client's address space.
  void map_mr(abi::Handle handle, std::unique_ptr<memory::AddressSpace> mapping);
  abi::WatchMr::Reply serve(const abi::WatchMr& request);
  abi::LocateOnDemand::Reply serve(const abi::LocateOnDemand& request) const;
  abi::CreatedKey serve(const abi::AllocMw& request);
  abi::Created serve(const abi::AllocateDeviceMemory& request);

  // Completion channels, CQs and SRQs
  abi::Created serve(const abi::CreateChannel& request);
  abi::CreateCq::Reply serve(const abi::CreateCq& request);
  abi::Resize::Reply serve(const abi::ResizeCq& request);
  abi::Done serve(const abi::ModerateCq& request);
  abi::CreateSrq::Reply serve(const abi::CreateSrq& request);
  abi::Resize::Reply serve(const abi::ResizeSrq& request);
  abi::Done serve(const abi::ArmSrq& request);
  abi::QuerySrq::Reply serve(const abi::QuerySrq& request) const;

  // QPs and XRC domains
  abi::Created serve(const abi::OpenXrcDomain& request, std::optional<SharedFile> file = std::nullopt);
  abi::CreateQp::Reply serve(const abi::CreateQp& request);
  abi::Created serve(const abi::OpenQp& request);
  abi::Done serve(const abi::ModifyQp& request);
  abi::QueryQp::Reply serve(const abi::QueryQp& request) const;
  abi::Done serve(const abi::AttachToGroup& request);
  abi::Done serve(const abi::DetachFromGroup& request);

  // WQs, RSS and flow rules
  abi::CreateWq::Reply serve(const abi::CreateWq& request);
  abi::Done serve(const abi::ModifyWq& request);
  abi::Created serve(const abi::CreateIndirectionTable& request);
  abi::CreateRssQp::Reply serve(const abi::CreateRssQp& request);
  abi::Created serve(const abi::CreateFlowCounters& request);
  abi::FlowCounts serve(const abi::ReadFlowCounters& request) const;
  abi::Created serve(const abi::CreateFlow& request);

  /// The client has posted WQEs to this QP. A number that is not one of its QPs is ignored.
  void ring_doorbell(wire::Qpn qpn);

  /// Destroys up to `budget` objects, each before the objects that it uses. True once none is left.
  bool dismantle(std::size_t budget);

  const Device& device() const { return device_; }
  std::size_t count(abi::ObjectKind kind) const { return objects_.count(kind); }
  /// These two take a WQ for a QP too. Null if there is none.
  const transport::QueuePair* find_qp(abi::Handle handle) const;
  /// Moves `place` on to the next handle, and returns its QP. Null at the end.
  const transport::QueuePair* next_qp(abi::Handle& place) const;
  /// Null unless the handle is that of an RSS QP.
  const steering::Rss* find_rss(abi::Handle handle) const;
  /// Like `next_qp`, for any kind of object.
  template <typename Object>
  const Object* next(abi::Handle& place) const {
    place = objects_.next(Object::kKind, place);
    return objects_.find_if_given<Object>(place).get();
  }

 private:
  /// A parent domain can stand wherever a PD can.
  std::shared_ptr<PdObject> find_pd(abi::Handle handle) const;
  /// Checks the device's limit, and returns the handle for a new object.
  abi::Handle reserve(abi::ObjectKind kind);
  void insert(abi::ObjectKind kind, abi::Handle handle, std::shared_ptr<void> object);
  template <typename Object>
  void insert(abi::Handle handle, std::shared_ptr<Object> object) {
    if constexpr (std::derived_from<Object, Numbered>) object->number = next_number(Object::kKind);
    insert(Object::kKind, handle, std::move(object));
  }
  std::uint32_t next_number(abi::ObjectKind kind);
  void erase(abi::ObjectKind kind, abi::Handle handle);

  memory::Mr describe_mr(const abi::RegisterMr& request) const;
  std::shared_ptr<SrqObject> make_receive_queue(std::shared_ptr<PdObject> pd, abi::QueueSize size);
  /// A resize takes two requests. The first sets a new ring aside for the client to map, and the final one
  /// moves the queue to it.
  template <typename Queue>
  abi::Resize::Reply resize(Queue& queue, std::uint32_t depth, abi::RingShape shape, bool is_final);
  /// The setup of a new QP, without its queues.
  transport::QpSetup bare_setup(abi::QpType type, abi::Handle handle);
  /// Creates a QP or a WQ that has queues of its own.
  template <typename Object>
  abi::CreateQp::Reply create_with_queues(abi::Handle handle, const abi::CreateQp& request);
  void require_right_to_raw_packets() const;
  /// Throws for an RSS QP, which has no state and no attributes.
  ScheduledQp& qp_with_attributes(abi::Handle handle) const;
  void modify(ScheduledQp& qp, transport::AttributeMask mask, const abi::QpAttributes& attributes);
  abi::CreateQp::Reply create_xrc_receiver(abi::Handle handle, abi::Handle xrc_domain);
  void insert_xrc_receiver(abi::Handle handle, std::shared_ptr<XrcdObject> xrcd,
                           std::shared_ptr<XrcReceiver> receiver);
  /// Takes a QP out of the device, unless another handle to it is still open.
  void release(const QpObject& qp, abi::Handle handle);

  Device& device_;
  Client& client_;
  HandleTable objects_;
};

}  // namespace rocemu::device
