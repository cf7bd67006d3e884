// The receive WQEs that a client has posted, either to one QP's own RQ or to an SRQ.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <utility>
#include <vector>

#include "emulator/abi/limits.hpp"
#include "emulator/core/memory/pd.hpp"
#include "emulator/core/transport/posted_entries.hpp"

namespace rocemu::transport {

/// After an access to `buffer` has failed, finds the first SGE that fails its key check. Zero if all pass.
inline std::size_t index_of_bad_sge(const memory::Pd& pd, const memory::SgList& buffer) {
  const auto found = std::ranges::find_if(
      buffer.sges, [&](const abi::Sge& sge) { return sge.length != 0 && pd.translate(sge, buffer).error; });
  return found != buffer.sges.end() ? static_cast<std::size_t>(found - buffer.sges.begin()) : 0;
}

/// The daemon's private copy of one receive work request.
struct RecvWqe {
  std::uint32_t tag = 0;
  std::uint32_t num_sge = 0;
  std::uint64_t capacity = 0;
  std::array<abi::Sge, abi::kMaxSges> sges{};

  memory::SgList buffer() const {
    return {.sges = std::span{sges}.first(num_sge), .rights = {abi::Access::kLocalWrite}};
  }
  abi::Sge bad_sge(const memory::Pd& pd) const { return sges.at(index_of_bad_sge(pd, buffer())); }
};

class ReceiveQueue {
 public:
  ReceiveQueue(abi::ReceiveRing ring, std::uint32_t max_sges, const memory::Pd& pd)
      : posted_{ring}, max_sges_{max_sges}, pd_{pd} {}

  /// The PD in which the receives' lkeys must be valid.
  const memory::Pd& pd() const { return pd_; }

  std::size_t available() const { return returned_.size() + posted_.available(); }
  /// The index in the ring of the next receive to be taken.
  std::uint32_t next_index() const { return posted_.next_index(); }
  /// False if no receive is posted.
  bool take(RecvWqe& wqe);
  /// Copies the posted receive that many places after the next, without taking it. False if there is none.
  bool peek(RecvWqe& wqe, std::uint32_t ahead);
  /// How many receives can be had through `peek` and `take_peeked`. The receives that were put back, and the
  /// one that crosses an SRQ's limit, need `take`.
  std::size_t most_to_peek() const;
  void take_peeked(std::uint32_t count) { posted_.advance(count); }
  /// For a receive that was taken by a QP which will never complete it.
  void put_back(const RecvWqe& wqe) { returned_.push_back(wqe); }
  void discard_all() { posted_.discard_all(); }

  /// Resizes an SRQ. Throws `ErrnoError` if the posted receives do not fit.
  void move_to(abi::ReceiveRing ring, std::uint32_t depth);
  /// `on_limit` is called once, when a receive is taken and fewer than `limit` are left.
  void arm(std::uint32_t limit, std::function<void()> on_limit) {
    limit_ = limit;
    on_limit_ = std::move(on_limit);
  }
  /// Zero unless the SRQ is armed.
  std::uint32_t limit() const { return limit_; }

 private:
  PostedEntries<abi::RecvWqeHeader> posted_;
  std::uint32_t max_sges_;
  const memory::Pd& pd_;
  std::vector<RecvWqe> returned_;
  std::uint32_t limit_ = 0;
  std::function<void()> on_limit_;
};

}  // namespace rocemu::transport
