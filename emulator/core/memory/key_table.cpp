#include "emulator/core/memory/key_table.hpp"

#include <limits>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::memory {
namespace {

bool wraps(std::uint64_t start, std::uint64_t length) {
  return length != 0 && length - 1 > std::numeric_limits<std::uint64_t>::max() - start;
}

}  // namespace

void check_mr(const Mr& mr) {
  using enum abi::Access;
  const abi::Flags<abi::Access> known =
      abi::kRemoteRights | abi::Flags{kLocalWrite, kBind, kZeroBased, kOnDemand, kInvalidate};
  if (!mr.access.without(known).empty()) throw abi::ErrnoError{EINVAL, "access has unknown bits"};
  if (mr.access.has(kFlushPersistent))
    throw abi::ErrnoError{EOPNOTSUPP,
                          "access has FLUSH_PERSISTENT, and the device can make no memory persistent"};
  if (!(mr.access & abi::Flags{kRemoteWrite, kRemoteAtomic}).empty() && !mr.access.has(kLocalWrite)) {
    throw abi::ErrnoError{EINVAL,
                          "access has REMOTE_WRITE or REMOTE_ATOMIC, which need IBV_ACCESS_LOCAL_WRITE too"};
  }
  if (wraps(mr.address, mr.length)) throw abi::ErrnoError{EINVAL, "addr + length overflows"};
  if (wraps(mr.iova, mr.length)) throw abi::ErrnoError{EINVAL, "iova + length overflows"};
}

KeyTable::Entry::Entry(KeyTable& table, Mr first, std::optional<abi::MwType> type)
    : mr{std::move(first)}, mw{type}, table_{table}, key_{table.insert(*this)} {}

KeyTable::Entry::~Entry() {
  set_free();
  table_.shards_[shard_of(key_)].erase(index_of(key_));
  table_.recent_for(key_) = nullptr;
}

void KeyTable::Entry::set_free() {
  is_valid = false;
  owner = QpSerial::kNone;
  if (bound_to) --bound_to->bound_mws;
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
