// Posted receives: one QP's own, or those that several QPs share.
#pragma once

#include <array>
#include <vector>

#include "emulator/abi/limits.hpp"
#include "emulator/memory/protection_domain.hpp"
#include "emulator/transport/posted_entries.hpp"

namespace rocemu::transport {

/// A private copy of one receive.
struct ReceiveWork {
  std::uint32_t tag = 0;
  std::uint32_t segment_count = 0;
  std::uint64_t capacity = 0;
  std::array<abi::Segment, abi::kMaxSegments> segments{};

  memory::Buffer buffer() const {
    return {.segments = std::span{segments}.first(segment_count), .rights = {abi::Access::kLocalWrite}};
  }
};

class ReceiveQueue {
 public:
  ReceiveQueue(abi::ReceiveRing ring, std::uint32_t max_segments, const memory::ProtectionDomain& domain)
      : posted_{ring}, max_segments_{max_segments}, domain_{domain} {}

  /// The domain in which the receives' keys are valid. For a shared queue it need not be the QP's.
  const memory::ProtectionDomain& domain() const { return domain_; }

  std::size_t available() const { return returned_.size() + posted_.available(); }
  /// False if no receive is posted.
  bool take(ReceiveWork& work);
  /// For a receive that was taken by a QP which will never complete it.
  void put_back(const ReceiveWork& work) { returned_.push_back(work); }
  void discard_all() { posted_.discard_all(); }

 private:
  PostedEntries<abi::ReceiveRequest> posted_;
  std::uint32_t max_segments_;
  const memory::ProtectionDomain& domain_;
  std::vector<ReceiveWork> returned_;
};

}  // namespace rocemu::transport
