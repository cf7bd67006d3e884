#include "emulator/capture/replay/rewriter.hpp"

#include <iterator>

namespace rocemu::replay {

wire::TransportHeaders Rewriter::rewrite(const wire::TransportHeaders& captured) {
  using enum wire::Extension;
  wire::TransportHeaders headers = captured;
  wire::Bth& bth = headers.bth;
  if (!first_captured_psn_) first_captured_psn_ = bth.psn;
  if (rewrites_.first_psn) bth.psn = *rewrites_.first_psn + bth.psn.since(*first_captured_psn_);
  bth.dest_qp = rewrites_.destination_qp;
  bth.fecn = bth.becn = false;
  headers.deth = {.qkey = rewrites_.qkey.value_or(captured.deth.qkey),
                  .source_qp = rewrites_.source_qp.value_or(captured.deth.source_qp)};

  // An empty read or write may name any address, and must not be taken for the first.
  if (bth.opcode.has(kReth) && captured.reth.length > 0)
    headers.reth.address = address_for(captured.reth.address);
  if (bth.opcode.has(kAtomicEth)) headers.atomic.address = address_for(captured.atomic.address);
  for (std::uint32_t* key : {&headers.reth.rkey, &headers.atomic.rkey, &headers.ieth.rkey})
    *key = key_for(*key);
  return headers;
}

std::uint32_t Rewriter::key_for(std::uint32_t captured) const {
  auto found = rewrites_.rkeys.find(captured);
  if (found == rewrites_.rkeys.end()) found = rewrites_.rkeys.find(std::nullopt);
  return found != rewrites_.rkeys.end() ? found->second : captured;
}

std::uint64_t Rewriter::address_for(std::uint64_t captured) {
  const auto above = rewrites_.addresses.upper_bound(captured);
  if (above == rewrites_.addresses.begin()) return captured;
  const auto& [from, to] = *std::prev(above);
  if (from) return captured - *from + to;
  if (!first_captured_address_) first_captured_address_ = captured;
  return captured - *first_captured_address_ + to;
}

}  // namespace rocemu::replay
