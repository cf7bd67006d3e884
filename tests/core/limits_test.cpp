// The limits of a device that no option has lowered.
#include "tests/core/script.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("A device holds as many objects of each kind as it advertises, and no more", "[.default-limits]") {
  Host host{0, 8};
  const abi::Limits limits;
  const auto check = [&](abi::ObjectKind kind, std::uint64_t limit, const auto& request) {
    CAPTURE(kind);
    while (host.device.count(kind) < limit) host.context.serve(request);
    CHECK_THROWS_WITH(host.context.serve(request), has_text("has reached its"));
    CHECK(host.device.count(kind) == limit);
  };
  using enum abi::ObjectKind;
  const abi::Handle cq = host.create_cq(1).handle;
  check(kQp, limits.max_qp,
        abi::CreateQp{.type = QpType::kUd, .pd = host.pd, .send_cq = cq, .receive_cq = cq});
  check(kCq, limits.max_cq, abi::CreateCq{.depth = 1});
  check(kSrq, limits.max_srq, abi::CreateSrq{.pd = host.pd, .size = {.depth = 1}});
  check(kPd, limits.max_pd, abi::AllocPd{});
  check(kMr, limits.max_mr, abi::RegisterMr{.pd = host.pd, .length = 1});
  check(kMw, limits.max_mw, abi::AllocMw{.pd = host.pd, .type = abi::MwType::kTwo});
  check(kAddressHandle, limits.max_ah, abi::CreateAh{.pd = host.pd, .destination = Host::path_to(1, false)});
  check(kXrcDomain, limits.max_xrcd, abi::OpenXrcDomain{.may_create = 1});
  check(kChannel, limits.max_comp_channel, abi::CreateChannel{});
}

}  // namespace
}  // namespace rocemu::test
