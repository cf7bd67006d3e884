#include "emulator/core/memory/key_table.hpp"

#include <limits>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::memory {
namespace {

bool wraps(std::uint64_t start, std::uint64_t length) {
  return length != 0 && length - 1 > std::numeric_limits<std::uint64_t>::max() - start;
}

}  // namespace

void check_region(const Region& region) {
  using enum abi::Access;
  const abi::Flags<abi::Access> known =
      abi::kRemoteRights | abi::Flags{kLocalWrite, kBind, kZeroBased, kOnDemand, kInvalidate};
  if (!region.access.without(known).empty()) throw abi::Refusal{EINVAL, "access has unknown bits"};
  if (region.access.has(kFlushPersistent))
    throw abi::Refusal{EOPNOTSUPP,
                       "access has FLUSH_PERSISTENT, and the device can make no memory persistent"};
  if (!(region.access & abi::Flags{kRemoteWrite, kRemoteAtomic}).empty() && !region.access.has(kLocalWrite)) {
    throw abi::Refusal{EINVAL,
                       "access has REMOTE_WRITE or REMOTE_ATOMIC, which need IBV_ACCESS_LOCAL_WRITE too"};
  }
  if (wraps(region.address, region.length)) throw abi::Refusal{EINVAL, "addr + length overflows"};
  if (wraps(region.iova, region.length)) throw abi::Refusal{EINVAL, "iova + length overflows"};
}

KeyTable::Entry::Entry(KeyTable& table, Region first, std::optional<abi::WindowType> type)
    : region{std::move(first)}, window{type}, table_{table}, key_{table.insert(*this)} {}

KeyTable::Entry::~Entry() {
  set_free();
  table_.shards_[shard_of(key_)].erase(index_of(key_));
  table_.recent_for(key_) = nullptr;
}

void KeyTable::Entry::set_free() {
  is_valid = false;
  owner = QpSerial::kNone;
  if (bound_to) --bound_to->bound_windows;
  bound_to.reset();
}

KeyTable::Entry* KeyTable::find_by_index(std::uint32_t key) const {
  const Shard& shard = shards_[shard_of(key)];
  const auto found = shard.find(index_of(key));
  return found != shard.end() ? found->second : nullptr;
}

std::uint32_t KeyTable::insert(Entry& entry) {
  // Programs use keys near zero and near all ones to mean "no key".
  const auto is_free = [&](std::uint32_t key) {
    const std::uint32_t index = index_of(key);
    return index != 0 && index != index_of(std::numeric_limits<std::uint32_t>::max()) &&
           find_by_index(key) == nullptr;
  };
  std::uint32_t key = random_();
  while (!is_free(key)) key = random_();
  shards_[shard_of(key)].emplace(index_of(key), &entry);
  return key;
}

}  // namespace rocemu::memory
