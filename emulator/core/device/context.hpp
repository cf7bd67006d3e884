// One client's use of one device: its objects, and the control requests that manage them.
#pragma once

#include <map>

#include "emulator/core/device/device.hpp"
#include "emulator/core/device/objects.hpp"

namespace rocemu::device {

/// Every request is untrusted. One that cannot be served throws a refusal and changes nothing.
class Context {
 public:
  Context(Device& device, Client& client);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  abi::QueryPort::Reply serve(const abi::QueryPort& request) const;
  abi::Created serve(const abi::CreateAh& request);
  abi::Done serve(const abi::Destroy& request);

  // context_memory.cpp
  abi::Created serve(const abi::AllocPd& request);
  abi::CreatedKey serve(const abi::RegisterMr& request);
  abi::Done serve(const abi::ReregisterMr& request);
  void map_mr(abi::Handle handle, std::unique_ptr<memory::AddressSpace> mapping);
  abi::LocateOnDemand::Reply serve(const abi::LocateOnDemand& request) const;
  abi::CreatedKey serve(const abi::AllocMw& request);
  abi::Created serve(const abi::AllocateDeviceMemory& request);

  // context_queues.cpp
  abi::Created serve(const abi::CreateChannel& request);
  abi::CreateCq::Reply serve(const abi::CreateCq& request);
  abi::Resize::Reply serve(const abi::ResizeCq& request);
  abi::Done serve(const abi::ModerateCq& request);
  abi::CreateSrq::Reply serve(const abi::CreateSrq& request);
  abi::Resize::Reply serve(const abi::ResizeSrq& request);
  abi::Done serve(const abi::ArmSrq& request);
  abi::QuerySrq::Reply serve(const abi::QuerySrq& request) const;

  // context_qps.cpp
  abi::Created serve(const abi::OpenXrcDomain& request, std::optional<SharedFile> file = std::nullopt);
  abi::CreateQp::Reply serve(const abi::CreateQp& request);
  abi::Created serve(const abi::OpenQp& request);
  abi::Done serve(const abi::ModifyQp& request);
  abi::QueryQp::Reply serve(const abi::QueryQp& request) const;
  abi::Done serve(const abi::AttachToGroup& request);
  abi::Done serve(const abi::DetachFromGroup& request);

  /// The client has posted work. A number that is not one of its QPs is ignored.
  void ring_doorbell(wire::Qpn qpn);

  /// Destroys up to `budget` objects, users before what they use. True once none is left.
  bool dismantle(std::size_t budget);

  const Device& device() const { return device_; }
  std::size_t count(abi::ObjectKind kind) const { return table(kind).size(); }
  /// Null if there is none.
  const transport::QueuePair* find_qp(abi::Handle handle) const;
  /// Moves `place` on to the next handle, and returns its QP. Null at the end.
  const transport::QueuePair* next_qp(abi::Handle& place) const;

 private:
  /// Holds objects of one kind, which is what makes the cast in `find` safe.
  using Table = std::map<abi::Handle, std::shared_ptr<void>>;

  Table& table(abi::ObjectKind kind) { return tables_.at(static_cast<std::size_t>(kind)); }
  const Table& table(abi::ObjectKind kind) const { return tables_.at(static_cast<std::size_t>(kind)); }
  const std::shared_ptr<void>& find(abi::ObjectKind kind, abi::Handle handle) const;
  template <typename Object>
  std::shared_ptr<Object> find(abi::Handle handle) const {
    return std::static_pointer_cast<Object>(find(Object::kKind, handle));
  }

  /// Null for `kNone`.
  template <typename Object>
  std::shared_ptr<Object> find_if_given(abi::Handle handle) const {
    return handle != abi::Handle::kNone ? find<Object>(handle) : nullptr;
  }
  /// A parent domain can stand wherever a protection domain can.
  std::shared_ptr<Pd> find_pd(abi::Handle handle) const;
  /// Checks the device's limit, and returns the handle for a new object.
  abi::Handle reserve(abi::ObjectKind kind);
  void insert(abi::ObjectKind kind, abi::Handle handle, std::shared_ptr<void> object);
  template <typename Object>
  void insert(abi::Handle handle, std::shared_ptr<Object> object) {
    insert(Object::kKind, handle, std::move(object));
  }
  void erase(abi::ObjectKind kind, abi::Handle handle);

  memory::Mr describe_mr(const abi::RegisterMr& request) const;
  std::shared_ptr<Srq> make_receive_queue(std::shared_ptr<Pd> pd, abi::QueueSize size);
  template <typename Queue>
  abi::Resize::Reply resize(Queue& queue, std::uint32_t depth, abi::RingShape shape, bool is_final);
  transport::QpSetup bare_setup(abi::QpType type, abi::Handle handle);
  abi::CreateQp::Reply create_xrc_receiver(abi::Handle handle, abi::Handle xrc_domain);
  void insert_xrc_receiver(abi::Handle handle, std::shared_ptr<XrcDomainHandle> xrcd,
                           std::shared_ptr<XrcReceiver> receiver);
  void release(const Qp& qp, abi::Handle handle);

  Device& device_;
  Client& client_;
  std::array<Table, abi::kObjectKinds> tables_;
  std::uint32_t last_handle_ = 0;
};

}  // namespace rocemu::device
