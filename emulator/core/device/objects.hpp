// The objects that a client creates. Each holds a share of those that it uses, so an object is busy
// exactly while it has more than one owner.
#pragma once

#include <memory>
#include <optional>

#include "emulator/abi/control.hpp"
#include "emulator/core/device/client.hpp"
#include "emulator/core/device/xrc_domains.hpp"

namespace rocemu::device {

struct Pd : memory::Pd {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kPd;
  using memory::Pd::Pd;
};

/// One process's handle to a domain that others may have too.
struct XrcDomainHandle {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kXrcDomain;
  std::shared_ptr<XrcDomain> xrcd;
};

struct DeviceMemory {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kDeviceMemory;
  std::uint64_t size = 0;
};

struct Mr : memory::KeyTable::Entry {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kMr;
  using Entry::Entry;

  std::shared_ptr<DeviceMemory> device_memory;
  bool is_null = false;
  /// A faster way to it than the client's own address space, if there is one.
  std::unique_ptr<memory::AddressSpace> mapping;
};

struct Mw : memory::KeyTable::Entry {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kMw;
  using Entry::Entry;
};

/// Work requests carry a copy of the address, so the device only keeps the domain busy.
struct AddressHandle {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kAddressHandle;
  std::shared_ptr<Pd> pd;
};

/// The client delivers the events, so the device only keeps the handle.
struct Channel {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kChannel;
};

/// A queue's ring, and the one that it will move to when its resize is made final.
struct Rings {
  std::unique_ptr<RingMemory> current;
  std::unique_ptr<RingMemory> next;
  std::uint32_t next_depth = 0;
};

struct Cq {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kCq;
  Cq(std::unique_ptr<RingMemory> memory, const transport::CqSetup& setup)
      : rings{std::move(memory)}, queue{setup} {}

  std::shared_ptr<Channel> channel;
  std::shared_ptr<Pd> parent_domain;
  Rings rings;
  transport::CompletionQueue queue;
};

/// A QP that shares none has one of these to itself.
struct Srq {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kSrq;
  Srq(std::shared_ptr<Pd> owner, std::unique_ptr<RingMemory> memory, abi::QueueSize granted)
      : pd{std::move(owner)},
        size{granted},
        rings{std::move(memory)},
        queue{{rings.current->data(), abi::receive_ring_shape(size)}, size.sges, *pd} {}

  std::shared_ptr<Pd> pd;
  abi::QueueSize size;
  Rings rings;
  transport::ReceiveQueue queue;

  // For XRC.
  std::shared_ptr<XrcDomainHandle> xrc_domain;
  std::shared_ptr<Cq> cq;
  std::optional<XrcDomains::Listing> listing;
};

/// It has either a QP of its own, with all that is above that, or a share of an XRC receiver.
struct Qp {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kQp;

  ScheduledQp& pair() const { return own ? *own : receiver->pair(); }

  std::shared_ptr<Pd> pd;
  std::shared_ptr<Cq> send_cq;
  std::shared_ptr<Cq> receive_cq;
  std::shared_ptr<Srq> receives;
  std::unique_ptr<RingMemory> send_memory;
  std::unique_ptr<ScheduledQp> own;

  std::shared_ptr<XrcDomainHandle> xrc_domain;
  std::shared_ptr<XrcReceiver> receiver;
};

}  // namespace rocemu::device
