// The entries of a context's handle table: the objects that a client creates. Each holds a share of those
// that it uses, so an object is busy exactly while it has more than one owner.
#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "emulator/abi/control.hpp"
#include "emulator/core/device/client.hpp"
#include "emulator/core/device/xrc_domains.hpp"
#include "emulator/core/memory/access_watch.hpp"
#include "emulator/core/steering/flow_steering.hpp"

namespace rocemu::device {

/// Unlike a handle, this number differs from those of other contexts' objects. `rdma resource` shows it.
struct Numbered {
  std::uint32_t number = 0;
};

struct PdObject : memory::Pd, Numbered {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kPd;
  using memory::Pd::Pd;
};

/// One process's handle to an XRC domain, which others may have too.
struct XrcdObject {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kXrcDomain;
  std::shared_ptr<XrcDomain> xrcd;
};

/// Device memory. Its bytes are in the client, so the device only counts their size.
struct DmObject {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kDeviceMemory;
  std::uint64_t size = 0;
};

struct MrObject : memory::KeyTable::Entry, Numbered {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kMr;
  using Entry::Entry;

  std::shared_ptr<DmObject> device_memory;
  bool is_null = false;
  /// A faster way to the MR's pages than the client's own address space, if there is one.
  std::unique_ptr<memory::AddressSpace> mapping;
  std::unique_ptr<memory::AccessWatch> watch;
};

struct MwObject : memory::KeyTable::Entry {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kMw;
  using Entry::Entry;
};

/// Work requests carry a copy of the address, so the device only keeps the PD busy.
struct AhObject {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kAddressHandle;
  std::shared_ptr<PdObject> pd;
};

/// The client delivers the events, so the device only keeps the handle.
struct CompChannelObject {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kChannel;
};

/// A queue's ring, and the one that it will move to when its resize is made final.
struct ResizableRing {
  std::unique_ptr<RingMemory> current;
  std::unique_ptr<RingMemory> next;
  std::uint32_t next_depth = 0;
};

struct CqObject : Numbered {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kCq;
  CqObject(std::unique_ptr<RingMemory> memory, const transport::CqSetup& setup)
      : rings{std::move(memory)}, queue{setup} {}

  std::shared_ptr<CompChannelObject> channel;
  std::shared_ptr<PdObject> parent_domain;
  ResizableRing rings;
  transport::CompletionQueue queue;
};

/// An SRQ. A QP that uses no SRQ keeps its own RQ in one of these, which then has no handle.
struct SrqObject : Numbered {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kSrq;
  SrqObject(std::shared_ptr<PdObject> owner, std::unique_ptr<RingMemory> memory, abi::QueueSize granted)
      : pd{std::move(owner)},
        size{granted},
        rings{std::move(memory)},
        queue{{rings.current->data(), abi::receive_ring_shape(size)}, size.sges, *pd} {}

  std::shared_ptr<PdObject> pd;
  abi::QueueSize size;
  ResizableRing rings;
  transport::ReceiveQueue queue;

  // Only an XRC SRQ has these three.
  std::shared_ptr<XrcdObject> xrc_domain;
  std::shared_ptr<CqObject> cq;
  std::optional<XrcDomains::SrqRegistration> registration;
};

struct IndirectionTableObject;

/// A handle to a QP. Either it owns the QP and holds the objects that the QP uses, or it shares an XRC_RECV
/// QP and has only the last two members.
struct QpObject {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kQp;

  ScheduledQp& pair() const { return own ? *own : receiver->pair(); }

  std::shared_ptr<PdObject> pd;
  std::shared_ptr<CqObject> send_cq;
  std::shared_ptr<CqObject> receive_cq;
  std::shared_ptr<SrqObject> receives;
  std::unique_ptr<RingMemory> send_memory;
  std::unique_ptr<ScheduledQp> own;
  /// An RSS QP has these two in place of CQs and receives.
  std::shared_ptr<IndirectionTableObject> table;
  std::unique_ptr<steering::Rss> rss;

  std::shared_ptr<XrcdObject> xrc_domain;
  std::shared_ptr<XrcReceiver> receiver;
};

/// A receive WQ, which the device runs as a QP that only receives.
struct WqObject : QpObject {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kWq;
};

struct IndirectionTableObject {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kIndirectionTable;
  std::vector<std::shared_ptr<WqObject>> wqs;
  std::vector<transport::QueuePair*> entries;
};

struct FlowCountersObject : abi::FlowCounts {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kFlowCounters;
};

/// The rule is at its port for as long as this lives.
class FlowObject {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kFlow;

  FlowObject(const steering::FlowRule& rule, steering::FlowSteering& port, std::shared_ptr<QpObject> qp,
             std::shared_ptr<FlowCountersObject> counters)
      : rule_{rule}, port_{port}, qp_{std::move(qp)}, counters_{std::move(counters)} {
    rule_.qp = &qp_->pair();
    rule_.rss = qp_->rss.get();
    rule_.counters = counters_.get();
    port_.add(rule_);
  }
  FlowObject(const FlowObject&) = delete;
  FlowObject& operator=(const FlowObject&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): it looks up only entries that adding the rule has made.
  ~FlowObject() { port_.remove(rule_); }

 private:
  steering::FlowRule rule_;
  steering::FlowSteering& port_;
  std::shared_ptr<QpObject> qp_;
  std::shared_ptr<FlowCountersObject> counters_;
};

}  // namespace rocemu::device
