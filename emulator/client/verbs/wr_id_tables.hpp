// The `wr_id` of each outstanding work request, by the tag that the daemon echoes in its completion.
//
// As on hardware, a request takes up its place until a completion for it is polled. Keeping that record
// here is also what lets the library flush work when the daemon is gone.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "emulator/abi/ring.hpp"

namespace rocemu::client::verbs {

/// The table of a QP's own queue, whose WQEs complete in order. One thread may post while another polls.
class OrderedWrIdTable {
 public:
  /// `memory` is that of the queue's ring, or null if it has none.
  OrderedWrIdTable(std::byte* memory, abi::RingShape shape, std::uint32_t depth) : depth_{depth} {
    if (memory != nullptr)
      wr_ids_ = {reinterpret_cast<std::uint64_t*>(memory + shape.wr_ids_offset()), shape.capacity};
  }

  /// Returns the tag, or nothing if the queue is full.
  std::optional<std::uint32_t> record(std::uint64_t wr_id) {
    const std::uint32_t tag = posted_.load(std::memory_order_relaxed);
    if (tag - retired_.load(std::memory_order_acquire) >= depth_) return std::nullopt;
    slot(tag) = wr_id;
    posted_.store(tag + 1, std::memory_order_release);
    return tag;
  }

  /// Takes back the newest `count` requests, which have not been published to the daemon.
  void retract(std::uint32_t count) { posted_ -= count; }

  /// Returns the request's `wr_id`. It also retires the unsignalled requests before it.
  std::uint64_t retire(std::uint32_t tag) {
    // The daemon's completion orders this after `record` too, but by a way that ThreadSanitizer cannot see.
    std::ignore = posted_.load(std::memory_order_acquire);
    const std::uint64_t wr_id = slot(tag);
    retired_.store(tag + 1, std::memory_order_release);
    return wr_id;
  }

  /// Moves the table into private memory. No other thread may use it meanwhile.
  void leave_ring() {
    std::vector<std::uint64_t> copy(wr_ids_.size());
    for (std::uint32_t tag = retired_; tag != posted_; ++tag) copy[tag & (copy.size() - 1)] = slot(tag);
    wr_ids_ = private_wr_ids_ = std::move(copy);
  }

  std::uint64_t at(std::uint32_t tag) { return slot(tag); }
  std::uint32_t depth() const { return depth_; }
  bool empty() const { return retired_.load() == posted_.load(); }
  std::uint64_t retire_oldest() { return retire(retired_.load()); }
  void clear() { retired_.store(posted_.load()); }

 private:
  std::uint64_t& slot(std::uint32_t tag) { return wr_ids_[tag & (wr_ids_.size() - 1)]; }

  std::uint32_t depth_;
  std::span<std::uint64_t> wr_ids_;
  std::vector<std::uint64_t> private_wr_ids_;
  std::atomic<std::uint32_t> posted_ = 0;
  std::atomic<std::uint32_t> retired_ = 0;
};

/// The table of an SRQ, whose WQEs complete in any order and on any CQ.
class SharedWrIdTable {
 public:
  /// An SRQ can move to another ring, so its table is not kept in one.
  SharedWrIdTable(std::byte* /*memory*/, abi::RingShape /*shape*/, std::uint32_t depth) {
    reserve(depth);
    resize(depth);
  }

  /// Tags are never taken away, since any of them may be in use.
  void reserve(std::uint32_t depth) {
    const std::scoped_lock lock{mutex_};
    wr_ids_.reserve(depth);
    free_tags_.reserve(depth);
    for (; wr_ids_.size() < depth; wr_ids_.push_back(0))
      free_tags_.push_back(static_cast<std::uint32_t>(wr_ids_.size()));
  }

  /// The depth changes only under the mutex of the table's queue.
  std::uint32_t depth() const { return depth_; }

  /// `depth` must not exceed what has been reserved.
  void resize(std::uint32_t depth) {
    const std::scoped_lock lock{mutex_};
    depth_ = depth;
  }

  std::optional<std::uint32_t> record(std::uint64_t wr_id) {
    const std::scoped_lock lock{mutex_};
    if (wr_ids_.size() - free_tags_.size() >= depth_) return std::nullopt;
    const std::uint32_t tag = free_tags_.back();
    free_tags_.pop_back();
    wr_ids_[tag] = wr_id;
    return tag;
  }

  std::uint64_t retire(std::uint32_t tag) {
    const std::scoped_lock lock{mutex_};
    free_tags_.push_back(tag);
    return wr_ids_[tag];
  }

 private:
  std::mutex mutex_;
  std::uint32_t depth_ = 0;
  std::vector<std::uint64_t> wr_ids_;
  std::vector<std::uint32_t> free_tags_;
};

}  // namespace rocemu::client::verbs
