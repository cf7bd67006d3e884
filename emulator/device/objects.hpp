// The objects that a client creates. Each holds a share of those that it uses, so an object is busy
// exactly while it has more than one owner.
#pragma once

#include <memory>
#include <optional>

#include "emulator/abi/control.hpp"
#include "emulator/device/client.hpp"
#include "emulator/device/scheduler.hpp"

namespace rocemu::device {

struct Domain : memory::ProtectionDomain {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kDomain;
  using ProtectionDomain::ProtectionDomain;
};

struct Region : memory::KeyTable::Registration {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kRegion;
  using Registration::Registration;
};

/// Work requests carry a copy of the address, so the device only keeps the domain busy.
struct AddressHandle {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kAddressHandle;
  std::shared_ptr<Domain> domain;
};

/// The client delivers the events, so the device only keeps the handle.
struct Channel {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kChannel;
};

struct Cq {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kCq;
  std::shared_ptr<Channel> channel;
  std::unique_ptr<RingMemory> memory;
  transport::CompletionQueue queue;
};

/// A QP that shares none has one of these to itself.
struct Srq {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kSrq;
  std::shared_ptr<Domain> domain;
  std::unique_ptr<RingMemory> memory;
  transport::ReceiveQueue queue;
};

struct QpResources {
  std::shared_ptr<Domain> domain;
  std::shared_ptr<Cq> send_cq;
  std::shared_ptr<Cq> receive_cq;
  std::shared_ptr<Srq> receives;
  std::unique_ptr<RingMemory> send_memory;
};

struct Qp {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kQp;

  Qp(QpResources held, const transport::QpSetup& setup) : resources{std::move(held)}, pair{setup} {}

  QpResources resources;
  ScheduledQp pair;
};

}  // namespace rocemu::device
