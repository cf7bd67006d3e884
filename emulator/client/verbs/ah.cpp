#include "emulator/client/verbs/ah.hpp"

#include <endian.h>
#include <netinet/ip.h>

#include <bit>
#include <memory>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/common/gid_and_mtu.hpp"
#include "emulator/client/verbs/convert.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

/// The layout of the GRH before a datagram that came over IPv4.
struct Ipv4Grh {
  std::array<std::uint8_t, 20> unused;
  iphdr header;
};

struct GrhFields {
  abi::Gid sender;
  abi::Gid receiver;
  std::uint32_t flow_label = 0;
  std::uint8_t traffic_class = 0;
};

bool is_ipv4(const abi::Gid& gid) { return std::equal(gid.begin(), gid.end() - 4, ipv4_gid(0).begin()); }

bool is_group(const abi::Gid& gid) {
  return is_ipv4(gid) ? (gid[12] >> 4) == std::byte{0xE} : gid[0] == std::byte{0xFF};
}

GrhFields read_grh(const ibv_grh& grh) {
  const std::uint32_t first_word = be32toh(grh.version_tclass_flow);
  if (first_word >> 28U == 6) {
    return {.sender = std::bit_cast<abi::Gid>(grh.sgid),
            .receiver = std::bit_cast<abi::Gid>(grh.dgid),
            .flow_label = first_word & 0xF'FFFFU,
            .traffic_class = static_cast<std::uint8_t>(first_word >> 20U)};
  }
  const iphdr header = std::bit_cast<Ipv4Grh>(grh).header;
  if (header.version != 4) throw abi::ErrnoError{EPROTONOSUPPORT, "grh holds no IP header"};
  return {.sender = ipv4_gid(header.saddr), .receiver = ipv4_gid(header.daddr), .traffic_class = header.tos};
}

abi::AddressVector reply_path(ibv_context* context, std::uint8_t port_number, const ibv_wc& completion,
                              const ibv_grh* grh) {
  if ((completion.wc_flags & IBV_WC_GRH) == 0 || grh == nullptr) {
    throw abi::ErrnoError{EINVAL, "the completion has no GRH, and RoCE needs one"};
  }
  const GrhFields fields = read_grh(*grh);
  const abi::QueryPort::Reply port = ucontext_of(context).call(abi::QueryPort{port_number});
  const auto own_gids = std::span{port.gids}.first(port.gid_count);
  const auto source = std::ranges::find_if(own_gids, [&](const abi::Gid& own) {
    return is_group(fields.receiver) && own != abi::Gid{} ? is_ipv4(own) == is_ipv4(fields.receiver)
                                                          : own == fields.receiver;
  });
  if (source == own_gids.end()) throw abi::ErrnoError{ENOENT, "the datagram was not addressed to this port"};
  return {.destination = fields.sender,
          .flow_label = fields.flow_label,
          .source_index = static_cast<std::uint8_t>(source - own_gids.begin()),
          .hop_limit = 0xFF,
          .traffic_class = fields.traffic_class,
          .port = port_number};
}

std::unique_ptr<VerbsAh> create_ah(ibv_pd* pd, const abi::AddressVector& destination) {
  const VerbsPd& verbs_pd = VerbsPd::in_this_process(pd);
  UserContext& ucontext = verbs_pd.ucontext;
  const abi::Handle handle =
      ucontext.call_with_path(abi::CreateAh{.pd = verbs_pd.id(), .destination = destination}).handle;
  const VerbsAh made{{.context = pd->context, .pd = pd, .handle = raw(handle)}, ucontext, destination};
  return adopt<VerbsAh>(ucontext, handle, {verbs_pd.id()}, [&] { return std::make_unique<VerbsAh>(made); });
}

}  // namespace
}  // namespace rocemu::client::verbs

using namespace rocemu;
using namespace rocemu::client;
using namespace rocemu::client::verbs;

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return object_from(Verb{__func__, pd}, [&] { return create_ah(pd, to_address_vector(*attr)); });
}

int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
  return zero_or_minus_one(Verb{__func__, context},
                           [&] { *ah_attr = to_verbs(reply_path(context, port_num, *wc, grh)); });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, std::uint8_t port_num) {
  return object_from(Verb{__func__, pd},
                     [&] { return create_ah(pd, reply_path(pd->context, port_num, *wc, grh)); });
}

int ibv_destroy_ah(ibv_ah* ah) { return destroy_object<VerbsAh>(__func__, ah); }
