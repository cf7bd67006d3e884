// The memory regions (MRs) and memory windows (MWs) of one device, by key.
//
// As in the specification, a key is in one of three states. A valid key gives access to memory. A free key
// has been invalidated, or belongs to an MW that is not bound. An invalid key is one that no entry has.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "emulator/abi/wqe.hpp"
#include "emulator/core/memory/address_space.hpp"

namespace rocemu::memory {

class Pd;

/// Identifies a QP for the MWs that it binds. Unlike a QP number, a serial is never reused.
enum class QpSerial : std::uint64_t { kNone = 0 };

/// The range of a client's memory that a key gives access to, and with which rights.
struct Mr {
  /// Null for the null MR, which every PD may use.
  std::shared_ptr<const Pd> pd;
  abi::Flags<abi::Access> access;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint64_t iova = 0;
  AddressSpace* space = nullptr;

  /// An address below the MR wraps to an offset that is too large.
  bool contains(std::uint64_t start, std::uint64_t size) const {
    return start - iova <= length && size <= length - (start - iova);
  }
};

/// Throws `ErrnoError` for rights or a range that make no sense.
void check_mr(const Mr& mr);

class KeyTable {
 public:
  /// A peer that can predict a key can reach the memory, so outside tests this is true randomness.
  using RandomSource = std::function<std::uint32_t()>;

  /// An MR or an MW. Its key is in the table for as long as the entry lives.
  class Entry : public std::enable_shared_from_this<Entry> {
   public:
    /// With `type` the entry is an MW, which starts free and takes only its PD from `first`. An MR starts
    /// valid.
    Entry(KeyTable& table, Mr first, std::optional<abi::MwType> type = std::nullopt);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    std::uint32_t key() const { return key_; }
    /// The owner chooses only the low byte.
    void vary_key(std::uint32_t wanted) { key_ = (key_ & ~0xFFU) | (wanted & 0xFFU); }
    void set_free();

    Mr mr;
    const std::optional<abi::MwType> mw;
    bool is_valid = !mw;
    /// The MR that an MW is bound to. That MR cannot be deregistered or changed meanwhile.
    std::shared_ptr<Entry> bound_to;
    /// An MW of type 2 can be used only through the QP that bound it.
    QpSerial owner = QpSerial::kNone;
    std::uint32_t bound_mws = 0;

   private:
    KeyTable& table_;
    std::uint32_t key_;
  };

  explicit KeyTable(RandomSource random) : random_{std::move(random)} {}

  /// Null for an invalid key.
  Entry* find(std::uint32_t key) const {
    Entry*& recent = recent_for(key);
    if (recent == nullptr || recent->key() != key) recent = find_by_index(key);
    return recent != nullptr && recent->key() == key ? recent : nullptr;
  }
  /// Like `find`, but ignores the key's low byte.
  Entry* find_by_index(std::uint32_t key) const;

 private:
  /// Entries are indexed by the top 24 bits of their keys. As on hardware, the low byte only varies one
  /// entry's key, so a key that is off by a little gives no access.
  using Shard = std::unordered_map<std::uint32_t, Entry*>;
  static constexpr std::size_t kShards = 256;

  static constexpr std::size_t shard_of(std::uint32_t key) { return index_of(key) % kShards; }
  static constexpr std::uint32_t index_of(std::uint32_t key) { return key >> 8U; }
  Entry*& recent_for(std::uint32_t key) const { return recent_[index_of(key) % recent_.size()]; }
  std::uint32_t insert(Entry& entry);

  RandomSource random_;
  /// The table is split, because growing one map of a million keys would hold the engine for tens of
  /// milliseconds.
  std::array<Shard, kShards> shards_;
  /// Each packet looks its key up, and this saves it the hashing.
  mutable std::array<Entry*, 256> recent_{};
};

}  // namespace rocemu::memory
