#include "emulator/memory/key_table.hpp"

#include <limits>

#include "emulator/abi/refusal.hpp"

namespace rocemu::memory {
namespace {

constexpr std::uint32_t index_of(std::uint32_t key) { return key >> 8U; }

bool wraps(std::uint64_t start, std::uint64_t length) {
  return length != 0 && length - 1 > std::numeric_limits<std::uint64_t>::max() - start;
}

void check(const Region& region) {
  using enum abi::Access;
  if (!region.access.without({kLocalWrite, kRemoteWrite, kRemoteRead, kRemoteAtomic}).empty()) {
    throw abi::Refusal{EINVAL, "access has unknown bits"};
  }
  if (!(region.access & abi::Flags{kRemoteWrite, kRemoteAtomic}).empty() && !region.access.has(kLocalWrite)) {
    throw abi::Refusal{EINVAL,
                       "access has REMOTE_WRITE or REMOTE_ATOMIC, which need IBV_ACCESS_LOCAL_WRITE too"};
  }
  if (wraps(region.address, region.length)) throw abi::Refusal{EINVAL, "addr + length overflows"};
  if (wraps(region.iova, region.length)) throw abi::Refusal{EINVAL, "iova + length overflows"};
}

}  // namespace

KeyTable::Registration::Registration(KeyTable& table, Region region)
    : table_{table}, key_{table.insert(std::move(region))} {}

KeyTable::Registration::~Registration() { table_.entries_.erase(index_of(key_)); }

const Region* KeyTable::find(std::uint32_t key) const {
  const auto found = entries_.find(index_of(key));
  return found != entries_.end() && found->second.key == key ? &found->second.region : nullptr;
}

std::uint32_t KeyTable::insert(Region region) {
  check(region);
  // Programs use keys near zero and near all ones to mean "no key".
  const auto is_free = [&](std::uint32_t index) {
    return index != 0 && index != index_of(std::numeric_limits<std::uint32_t>::max()) &&
           !entries_.contains(index);
  };
  std::uint32_t key = random_();
  while (!is_free(index_of(key))) key = random_();
  entries_.emplace(index_of(key), Entry{.key = key, .region = std::move(region)});
  return key;
}

}  // namespace rocemu::memory
