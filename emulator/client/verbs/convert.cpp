#include "emulator/client/verbs/convert.hpp"

#include <bit>

#include "emulator/client/common/gid_and_mtu.hpp"

namespace rocemu::client::verbs {

abi::AddressVector to_address_vector(const ibv_ah_attr& attributes) {
  const ibv_global_route& route = attributes.grh;
  return {.destination = std::bit_cast<abi::Gid>(route.dgid),
          .flow_label = route.flow_label,
          .source_index = route.sgid_index,
          .hop_limit = route.hop_limit,
          .traffic_class = route.traffic_class,
          .service_level = attributes.sl,
          .port = attributes.port_num,
          .static_rate = attributes.static_rate,
          .is_global = attributes.is_global};
}

ibv_ah_attr to_verbs(const abi::AddressVector& vector) {
  return {.grh = {.dgid = std::bit_cast<ibv_gid>(vector.destination),
                  .flow_label = vector.flow_label,
                  .sgid_index = vector.source_index,
                  .hop_limit = vector.hop_limit,
                  .traffic_class = vector.traffic_class},
          .sl = vector.service_level,
          .static_rate = vector.static_rate,
          .is_global = 1,
          .port_num = static_cast<std::uint8_t>(vector.port)};
}

abi::QpCapacity to_capacity(const ibv_qp_cap& capacity) {
  return {.send = {.depth = capacity.max_send_wr, .sges = capacity.max_send_sge},
          .receive = {.depth = capacity.max_recv_wr, .sges = capacity.max_recv_sge},
          .inline_bytes = capacity.max_inline_data};
}

ibv_qp_cap to_verbs(const abi::QpCapacity& capacity) {
  return {.max_send_wr = capacity.send.depth,
          .max_recv_wr = capacity.receive.depth,
          .max_send_sge = capacity.send.sges,
          .max_recv_sge = capacity.receive.sges,
          .max_inline_data = capacity.inline_bytes};
}

abi::QpAttributes to_attributes(const ibv_qp_attr& attributes, abi::Flags<abi::QpAttribute> mask) {
  using enum abi::QpAttribute;
  abi::QpAttributes ours;
  const auto copy = [&]<typename Field>(abi::QpAttribute bit, Field& to, const auto& from) {
    if (mask.has(bit)) to = static_cast<Field>(from);
  };
  copy(kState, ours.state, attributes.qp_state);
  copy(kCurrentState, ours.current_state, attributes.cur_qp_state);
  copy(kQkey, ours.qkey, attributes.qkey);
  copy(kRemoteQpn, ours.remote_qpn, attributes.dest_qp_num);
  copy(kReceivePsn, ours.receive_psn, attributes.rq_psn);
  copy(kSendPsn, ours.send_psn, attributes.sq_psn);
  copy(kPkeyIndex, ours.pkey_index, attributes.pkey_index);
  copy(kMigrationState, ours.migration_state, attributes.path_mig_state);
  copy(kPort, ours.port, attributes.port_num);
  copy(kTimeout, ours.timeout, attributes.timeout);
  copy(kRetryCount, ours.retry_count, attributes.retry_cnt);
  copy(kRnrRetry, ours.rnr_retry, attributes.rnr_retry);
  copy(kMinRnrTimer, ours.min_rnr_timer, attributes.min_rnr_timer);
  copy(kInitiatorDepth, ours.initiator_depth, attributes.max_rd_atomic);
  copy(kResponderResources, ours.responder_resources, attributes.max_dest_rd_atomic);
  copy(kDrainedNotify, ours.notifies_when_drained, attributes.en_sqd_async_notify);
  copy(kRateLimit, ours.rate_limit.kbps, attributes.rate_limit);
  if (mask.has(kAccess)) ours.access = abi::Flags<abi::Access>::from_bits(attributes.qp_access_flags);
  if (mask.has(kPathMtu)) ours.path_mtu = mtu_bytes(attributes.path_mtu);
  if (mask.has(kPath)) ours.path = to_address_vector(attributes.ah_attr);
  if (mask.has(kAlternatePath)) {
    ours.alternate = {.vector = to_address_vector(attributes.alt_ah_attr),
                      .pkey_index = attributes.alt_pkey_index,
                      .timeout = attributes.alt_timeout,
                      .names_two_ports = static_cast<std::uint8_t>(attributes.alt_port_num !=
                                                                   attributes.alt_ah_attr.port_num)};
  }
  return ours;
}

ibv_qp_attr to_verbs(const abi::QpAttributes& attributes) {
  const bool has_path = attributes.path_mtu != 0;
  const abi::AlternatePath& alternate = attributes.alternate;
  return {.qp_state = static_cast<ibv_qp_state>(attributes.state),
          .cur_qp_state = static_cast<ibv_qp_state>(attributes.current_state),
          .path_mtu = to_verbs_mtu(attributes.path_mtu),
          .path_mig_state = static_cast<ibv_mig_state>(attributes.migration_state),
          .qkey = attributes.qkey,
          .rq_psn = attributes.receive_psn,
          .sq_psn = attributes.send_psn,
          .dest_qp_num = attributes.remote_qpn,
          .qp_access_flags = attributes.access.bits(),
          .ah_attr = has_path ? to_verbs(attributes.path) : ibv_ah_attr{},
          .alt_ah_attr = alternate.is_loaded() ? to_verbs(alternate.vector) : ibv_ah_attr{},
          .pkey_index = static_cast<std::uint16_t>(attributes.pkey_index),
          .alt_pkey_index = alternate.pkey_index,
          .en_sqd_async_notify = static_cast<std::uint8_t>(attributes.notifies_when_drained),
          .sq_draining = static_cast<std::uint8_t>(attributes.is_draining),
          .max_rd_atomic = attributes.initiator_depth,
          .max_dest_rd_atomic = attributes.responder_resources,
          .min_rnr_timer = attributes.min_rnr_timer,
          .port_num = static_cast<std::uint8_t>(attributes.port),
          .timeout = attributes.timeout,
          .retry_cnt = attributes.retry_count,
          .rnr_retry = attributes.rnr_retry,
          .alt_port_num = static_cast<std::uint8_t>(alternate.vector.port),
          .alt_timeout = static_cast<std::uint8_t>(alternate.timeout),
          .rate_limit = attributes.rate_limit.kbps};
}

}  // namespace rocemu::client::verbs
