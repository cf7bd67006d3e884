#include "emulator/client/ucma/kernel_abi.hpp"

#include <endian.h>
#include <infiniband/ib.h>
#include <net/if.h>

#include <cstring>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/gid_and_mtu.hpp"
#include "emulator/client/ucma/session.hpp"

namespace rocemu::client::ucma {
namespace {

constexpr std::uint16_t kFullMemberPkey = 0xFFFF;

template <typename Address>
Address load(const __kernel_sockaddr_storage& storage) {
  Address address;
  std::memcpy(&address, &storage, sizeof address);
  return address;
}

/// Returns the size of the address.
template <typename Address>
std::uint16_t store(const Address& address, __kernel_sockaddr_storage& storage) {
  std::memcpy(&storage, &address, sizeof address);
  return sizeof address;
}

std::uint16_t store_ip(const abi::SocketAddress& address, __kernel_sockaddr_storage& storage) {
  if (address.is_set == 0) return 0;
  const auto full = std::bit_cast<in6_addr>(address.address);
  const std::uint16_t port = htobe16(address.port);
  if (!IN6_IS_ADDR_V4MAPPED(&full))
    return store(sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = full}, storage);
  return store(sockaddr_in{.sin_family = AF_INET, .sin_port = port, .sin_addr = {full.s6_addr32[3]}},
               storage);
}

std::uint16_t store_gid(const abi::Gid& gid, __kernel_sockaddr_storage& storage) {
  return store(
      sockaddr_ib{.sib_family = AF_IB, .sib_pkey = kFullMemberPkey, .sib_addr = std::bit_cast<ib_addr>(gid)},
      storage);
}

rdma_ucm_query_addr_resp device_of(const abi::QueryCmId::Reply& id) {
  // With no index, librdmacm finds the device by its GUID.
  rdma_ucm_query_addr_resp response{.ibdev_index = ~0U};
  if (id.guid == 0) return response;
  response.node_guid = htobe64(id.guid);
  response.port_num = static_cast<std::uint8_t>(id.port);
  response.pkey = kFullMemberPkey;
  return response;
}

ib_uverbs_ah_attr to_kernel(const abi::AddressVector& vector) {
  ib_uverbs_ah_attr attributes{.grh = {.flow_label = vector.flow_label,
                                       .sgid_index = vector.source_index,
                                       .hop_limit = vector.hop_limit,
                                       .traffic_class = vector.traffic_class},
                               .sl = vector.service_level,
                               .is_global = 1,
                               .port_num = static_cast<std::uint8_t>(vector.port)};
  std::memcpy(attributes.grh.dgid, vector.destination.data(), vector.destination.size());
  return attributes;
}

void copy_private_data(const abi::CmParameters& from, auto& to) {
  to.private_data_len = from.private_size;
  std::memcpy(to.private_data, from.private_data.data(), from.private_size);
}

}  // namespace

bool is_probe_for_native_addresses(const __kernel_sockaddr_storage& address) {
  const auto native = load<sockaddr_ib>(address);
  return native.sib_family == AF_IB && std::bit_cast<abi::Gid>(native.sib_addr) == abi::Gid{} &&
         static_cast<std::uint16_t>(be64toh(native.sib_sid)) == 0;
}

abi::SocketAddress to_socket_address(const __kernel_sockaddr_storage& address) {
  if (address.ss_family == AF_INET) {
    const auto v4 = load<sockaddr_in>(address);
    return {.address = ipv4_gid(v4.sin_addr.s_addr), .port = be16toh(v4.sin_port), .is_set = 1};
  }
  if (address.ss_family != AF_INET6)
    throw abi::ErrnoError{EAFNOSUPPORT, "the address must be AF_INET or AF_INET6"};
  const auto v6 = load<sockaddr_in6>(address);
  return {.address = std::bit_cast<abi::Gid>(v6.sin6_addr), .port = be16toh(v6.sin6_port), .is_set = 1};
}

abi::InterfaceName scope_of(const __kernel_sockaddr_storage& address) {
  static_assert(sizeof(abi::InterfaceName) == IF_NAMESIZE);
  abi::InterfaceName name{};
  const auto v6 = load<sockaddr_in6>(address);
  if (address.ss_family == AF_INET6 && v6.sin6_scope_id != 0) if_indextoname(v6.sin6_scope_id, name.data());
  return name;
}

abi::CmParameters to_parameters(const rdma_ucm_conn_param& parameters) {
  abi::CmParameters ours{.qpn = parameters.qp_num,
                         .responder_resources = parameters.responder_resources,
                         .initiator_depth = parameters.initiator_depth,
                         .retry_count = parameters.retry_count,
                         .rnr_retry = parameters.rnr_retry_count,
                         .flow_control = parameters.flow_control,
                         .has_srq = parameters.srq,
                         .private_size = parameters.private_data_len};
  std::memcpy(ours.private_data.data(), parameters.private_data, ours.private_size);
  return ours;
}

rdma_ucm_query_addr_resp to_kernel_addresses(const abi::QueryCmId::Reply& id) {
  rdma_ucm_query_addr_resp response = device_of(id);
  response.src_size = store_ip(id.local, response.src_addr);
  response.dst_size = store_ip(id.remote, response.dst_addr);
  return response;
}

rdma_ucm_query_addr_resp to_kernel_gids(const abi::QueryCmId::Reply& id) {
  rdma_ucm_query_addr_resp response = device_of(id);
  response.src_size = store_gid(id.guid != 0 ? id.local.address : abi::Gid{}, response.src_addr);
  response.dst_size = store_gid(id.remote.address, response.dst_addr);
  return response;
}

KernelPaths to_kernel_paths(const abi::QueryCmId::Reply& id) {
  if (id.mtu == 0) return {};
  constexpr unsigned kExactly = 2U << 6U;
  constexpr std::uint8_t kOneReversiblePath = 0x81;
  // A packet's lifetime is half of the round trip that the ACK timeout allows.
  const unsigned lifetime = std::max(id.ack_timeout, 1U) - 1;
  return {.count = 1,
          .path = {.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
                   .path = {.dgid = std::bit_cast<ibv_gid>(id.path.destination),
                            .sgid = std::bit_cast<ibv_gid>(id.local.address),
                            .flowlabel_hoplimit = htobe32(id.path.flow_label << 8U | id.path.hop_limit),
                            .tclass = id.path.traffic_class,
                            .reversible_numpath = kOneReversiblePath,
                            .pkey = kFullMemberPkey,
                            .qosclass_sl = htobe16(id.path.service_level),
                            .mtu = static_cast<std::uint8_t>(kExactly | to_verbs_mtu(id.mtu)),
                            .rate = kExactly | IBV_RATE_25_GBPS,
                            .packetlifetime = static_cast<std::uint8_t>(kExactly | lifetime)}}};
}

ib_uverbs_qp_attr to_kernel(const abi::PlanQpState::Reply& plan) {
  const abi::QpAttributes& ours = plan.attributes;
  return {.qp_attr_mask = plan.mask.bits(),
          .qp_state = static_cast<std::uint32_t>(ours.state),
          .path_mtu = to_verbs_mtu(ours.path_mtu),
          .qkey = ours.qkey,
          .rq_psn = ours.receive_psn,
          .sq_psn = ours.send_psn,
          .dest_qp_num = ours.remote_qpn,
          .qp_access_flags = ours.access.bits(),
          .ah_attr = plan.mask.has(abi::QpAttribute::kPath) ? to_kernel(ours.path) : ib_uverbs_ah_attr{},
          .max_rd_atomic = ours.initiator_depth,
          .max_dest_rd_atomic = ours.responder_resources,
          .min_rnr_timer = ours.min_rnr_timer,
          .port_num = static_cast<std::uint8_t>(ours.port),
          .timeout = ours.timeout,
          .retry_cnt = ours.retry_count,
          .rnr_retry = ours.rnr_retry};
}

rdma_ucm_event_resp to_kernel(const CmSession::Delivery& delivery) {
  const abi::CmEvent& event = delivery.event;
  const abi::CmParameters& given = event.parameters;
  const abi::CmId id = event.new_id != abi::CmId::kNone ? event.new_id : event.id;
  rdma_ucm_event_resp response{.uid = delivery.uid,
                               .id = static_cast<std::uint32_t>(id),
                               .event = static_cast<std::uint32_t>(event.type),
                               .status = static_cast<std::uint32_t>(event.status)};
  if (is_written(event.type)) {
    std::memcpy(&response.param, event.argument.data(), sizeof event.argument);
  } else if (delivery.is_datagram) {
    response.param.ud = {.qp_num = given.qpn, .qkey = given.qkey};
    if (event.destination.destination != abi::Gid{}) response.param.ud.ah_attr = to_kernel(event.destination);
    copy_private_data(given, response.param.ud);
  } else {
    response.param.conn = {.qp_num = given.qpn,
                           .srq = given.has_srq,
                           .responder_resources = given.responder_resources,
                           .initiator_depth = given.initiator_depth,
                           .flow_control = given.flow_control,
                           .retry_count = given.retry_count,
                           .rnr_retry_count = given.rnr_retry};
    copy_private_data(given, response.param.conn);
  }
  return response;
}

}  // namespace rocemu::client::ucma
