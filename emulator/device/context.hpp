// One client's use of one device: its objects, and the control requests that manage them.
#pragma once

#include <map>

#include "emulator/device/device.hpp"
#include "emulator/device/objects.hpp"

namespace rocemu::device {

/// Every request is untrusted. One that cannot be served throws a refusal and changes nothing.
class Context {
 public:
  Context(Device& device, Client& client);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  abi::QueryPort::Reply serve(const abi::QueryPort& request) const;
  abi::CreateDomain::Reply serve(const abi::CreateDomain& request);
  abi::RegisterRegion::Reply serve(const abi::RegisterRegion& request);
  abi::CreateAddressHandle::Reply serve(const abi::CreateAddressHandle& request);
  abi::CreateChannel::Reply serve(const abi::CreateChannel& request);
  abi::CreateCq::Reply serve(const abi::CreateCq& request);
  abi::CreateSrq::Reply serve(const abi::CreateSrq& request);
  abi::CreateQp::Reply serve(const abi::CreateQp& request);
  abi::ModifyQp::Reply serve(const abi::ModifyQp& request);
  abi::QueryQp::Reply serve(const abi::QueryQp& request) const;
  abi::AttachToGroup::Reply serve(const abi::AttachToGroup& request);
  abi::DetachFromGroup::Reply serve(const abi::DetachFromGroup& request);
  abi::Destroy::Reply serve(const abi::Destroy& request);

  /// The client has posted work. A number that is not one of its QPs is ignored.
  void ring_doorbell(wire::Qpn qpn);

  /// Destroys up to `budget` objects, users before what they use. True once none is left.
  bool dismantle(std::size_t budget);

  const Device& device() const { return device_; }
  std::size_t count(abi::ObjectKind kind) const { return table(kind).size(); }
  std::vector<const transport::QueuePair*> queue_pairs() const;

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

  /// Checks the device's limit, and returns the handle for a new object.
  abi::Handle reserve(abi::ObjectKind kind);
  template <typename Object>
  void insert(abi::Handle handle, std::shared_ptr<Object> object);
  void erase(abi::ObjectKind kind, abi::Handle handle);

  std::shared_ptr<Srq> make_receive_queue(std::shared_ptr<Domain> domain, abi::QueueSize size);

  Device& device_;
  Client& client_;
  std::array<Table, abi::kObjectKinds> tables_;
  std::uint32_t last_handle_ = 0;
};

}  // namespace rocemu::device
