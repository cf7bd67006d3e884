// Posted receives: one QP's own, or those that several QPs share.
#pragma once

#include <array>
#include <functional>
#include <unordered_map>
#include <vector>

#include "emulator/abi/limits.hpp"
#include "emulator/core/memory/pd.hpp"
#include "emulator/core/transport/posted_entries.hpp"

namespace rocemu::transport {

/// For a buffer whose use has failed: the first SGE that its key does not open, or else the first of all.
inline std::size_t index_at_fault(const memory::ProtectionDomain& domain, const memory::Buffer& buffer) {
  const auto found = std::ranges::find_if(buffer.segments, [&](const abi::Segment& sge) {
    return sge.length != 0 && domain.translate(sge, buffer).fault;
  });
  return found != buffer.segments.end() ? static_cast<std::size_t>(found - buffer.segments.begin()) : 0;
}

/// A private copy of one receive.
struct ReceiveWork {
  std::uint32_t tag = 0;
  std::uint32_t segment_count = 0;
  std::uint64_t capacity = 0;
  std::array<abi::Segment, abi::kMaxSegments> segments{};

  memory::Buffer buffer() const {
    return {.segments = std::span{segments}.first(segment_count), .rights = {abi::Access::kLocalWrite}};
  }
  abi::Segment sge_at_fault(const memory::ProtectionDomain& domain) const {
    return segments.at(index_at_fault(domain, buffer()));
  }
};

class ReceiveQueue {
 public:
  ReceiveQueue(abi::ReceiveRing ring, std::uint32_t max_segments, const memory::ProtectionDomain& domain)
      : posted_{ring}, max_segments_{max_segments}, domain_{domain} {}

  /// The domain in which the receives' keys are valid. For a shared queue it need not be the QP's.
  const memory::ProtectionDomain& domain() const { return domain_; }

  std::size_t available() const { return returned_.size() + posted_.available(); }
  /// The index in the ring of the next receive to be taken.
  std::uint32_t next_index() const { return posted_.next_index(); }
  /// False if no receive is posted.
  bool take(ReceiveWork& work);
  /// For a receive that was taken by a QP which will never complete it.
  void put_back(const ReceiveWork& work) { returned_.push_back(work); }
  void discard_all() { posted_.discard_all(); }

  /// Throws a refusal if the posted receives do not fit.
  void move_to(abi::ReceiveRing ring, std::uint32_t depth);
  /// `on_limit` is called once, when a receive is taken and fewer than `limit` are left.
  void arm(std::uint32_t limit, std::function<void()> on_limit) {
    limit_ = limit;
    on_limit_ = std::move(on_limit);
  }
  /// Zero unless it is armed.
  std::uint32_t limit() const { return limit_; }

 private:
  void take_posted(ReceiveWork& work);

  PostedEntries<abi::ReceiveRequest> posted_;
  std::uint32_t max_segments_;
  const memory::ProtectionDomain& domain_;
  std::vector<ReceiveWork> returned_;
  std::uint32_t limit_ = 0;
  std::function<void()> on_limit_;
};

class CompletionQueue;

/// Each XRC request names one of these, which gives it its receive, its CQ and its protection domain.
struct XrcSrq {
  ReceiveQueue& receives;
  CompletionQueue& cq;
};

/// Those of one XRC domain, by number. Any of them can go at any time, as they belong to other processes.
using XrcSrqs = std::unordered_map<std::uint32_t, std::shared_ptr<XrcSrq>>;

}  // namespace rocemu::transport
