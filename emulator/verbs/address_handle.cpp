#include "emulator/verbs/address_handle.hpp"

#include <endian.h>
#include <netinet/ip.h>

#include <bit>
#include <memory>

#include "emulator/verbs/context.hpp"
#include "emulator/verbs/convert.hpp"

namespace rocemu::verbs {
namespace {

/// The header before a received datagram, when it came over IPv4.
struct Ipv4Grh {
  std::array<std::uint8_t, 20> unused;
  iphdr header;
};

struct Arrival {
  abi::Gid sender;
  abi::Gid receiver;
  std::uint32_t flow_label = 0;
  std::uint8_t traffic_class = 0;
};

abi::Gid ipv4_gid(__be32 address) {
  return std::bit_cast<abi::Gid>(std::array<__be32, 4>{0, 0, htobe32(0xFFFF), address});
}

Arrival read_grh(const ibv_grh& grh) {
  const std::uint32_t first_word = be32toh(grh.version_tclass_flow);
  if (first_word >> 28U == 6) {
    return {.sender = std::bit_cast<abi::Gid>(grh.sgid),
            .receiver = std::bit_cast<abi::Gid>(grh.dgid),
            .flow_label = first_word & 0xF'FFFFU,
            .traffic_class = static_cast<std::uint8_t>(first_word >> 20U)};
  }
  const iphdr header = std::bit_cast<Ipv4Grh>(grh).header;
  if (header.version != 4) throw abi::Refusal{EPROTONOSUPPORT, "grh holds no IP header"};
  return {.sender = ipv4_gid(header.saddr), .receiver = ipv4_gid(header.daddr), .traffic_class = header.tos};
}

abi::AddressVector way_back(ibv_context* context, std::uint8_t port_number, const ibv_wc& completion,
                            const ibv_grh* grh) {
  check_port(port_number);
  if ((completion.wc_flags & IBV_WC_GRH) == 0 || grh == nullptr) {
    throw abi::Refusal{EINVAL, "the completion has no GRH, and RoCE needs one"};
  }
  const Arrival arrival = read_grh(*grh);
  const abi::QueryPort::Reply port = Context::of(context).call(abi::QueryPort{});
  const auto own_gids = std::span{port.gids}.first(port.gid_count);
  const auto source = std::ranges::find(own_gids, arrival.receiver);
  if (source == own_gids.end()) throw abi::Refusal{ENOENT, "the datagram was not addressed to this port"};
  return {.destination = arrival.sender,
          .flow_label = arrival.flow_label,
          .source_index = static_cast<std::uint8_t>(source - own_gids.begin()),
          .hop_limit = 0xFF,
          .traffic_class = arrival.traffic_class};
}

std::unique_ptr<AddressHandle> create_handle(ibv_pd* pd, const abi::AddressVector& destination) {
  auto handle =
      std::make_unique<AddressHandle>(AddressHandle{{.context = pd->context, .pd = pd}, destination});
  const abi::CreateAddressHandle request{.domain = abi::Handle{pd->handle}, .destination = destination};
  handle->handle = static_cast<std::uint32_t>(Context::of(pd->context).call(request).handle);
  return handle;
}

}  // namespace
}  // namespace rocemu::verbs

using namespace rocemu;
using namespace rocemu::verbs;

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return object_from(__func__, [&] { return create_handle(pd, to_address_vector(*attr)); });
}

int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
  return sign_of(__func__, [&] { *ah_attr = to_verbs(way_back(context, port_num, *wc, grh)); });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, std::uint8_t port_num) {
  return object_from(__func__, [&] { return create_handle(pd, way_back(pd->context, port_num, *wc, grh)); });
}

int ibv_destroy_ah(ibv_ah* ah) {
  return destroy_object<AddressHandle>(__func__, abi::ObjectKind::kAddressHandle, ah, ah->handle);
}
