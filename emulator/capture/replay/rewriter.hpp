// Turns captured requests into requests for another QP.
#pragma once

#include <map>
#include <utility>

#include "wire/transport_headers.hpp"

namespace rocemu::replay {

/// Whatever is not set stays as it was captured.
struct Rewrites {
  wire::Qpn destination_qp{};
  std::optional<wire::Psn> first_psn;
  /// For datagrams.
  std::optional<wire::Qpn> source_qp;
  std::optional<std::uint32_t> qkey;
  /// Maps old rkeys to new ones. The entry with no old value applies to every rkey that has no entry of its
  /// own.
  std::map<std::optional<std::uint32_t>, std::uint32_t> rkeys;
  /// Each moves the addresses from its old value up to the next entry's. The one with no old value moves
  /// the others by as much as it moves the first that is sent.
  std::map<std::optional<std::uint64_t>, std::uint64_t> addresses;
};

class Rewriter {
 public:
  explicit Rewriter(Rewrites rewrites) : rewrites_{std::move(rewrites)} {}

  wire::TransportHeaders rewrite(const wire::TransportHeaders& captured);

 private:
  std::uint32_t key_for(std::uint32_t captured) const;
  std::uint64_t address_for(std::uint64_t captured);

  Rewrites rewrites_;
  std::optional<wire::Psn> first_captured_psn_;
  std::optional<std::uint64_t> first_captured_address_;
};

}  // namespace rocemu::replay
