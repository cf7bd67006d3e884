// The memory regions of one device, by key.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>

#include "emulator/abi/work.hpp"

namespace rocemu::memory {

class ProtectionDomain;

/// The part of a client's memory that a key opens, and for what.
struct Region {
  std::shared_ptr<const ProtectionDomain> domain;
  abi::Flags<abi::Access> access;
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint64_t iova = 0;
};

class KeyTable {
 public:
  /// A peer that can predict a key can reach the memory, so outside tests this is true randomness.
  using RandomSource = std::function<std::uint32_t()>;

  /// Keeps a region registered for as long as it lives.
  class Registration {
   public:
    /// Throws a refusal for rights or a range that make no sense.
    Registration(KeyTable& table, Region region);
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;
    ~Registration();

    std::uint32_t key() const { return key_; }

   private:
    KeyTable& table_;
    std::uint32_t key_;
  };

  explicit KeyTable(RandomSource random) : random_{std::move(random)} {}

  const Region* find(std::uint32_t key) const;

 private:
  struct Entry {
    std::uint32_t key;
    Region region;
  };

  std::uint32_t insert(Region region);

  RandomSource random_;
  /// By the top 24 bits of the key. As on hardware, the low byte only varies one entry's key, so a
  /// key that is off by a little opens nothing.
  std::unordered_map<std::uint32_t, Entry> entries_;
};

}  // namespace rocemu::memory
