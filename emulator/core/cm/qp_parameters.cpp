#include "emulator/core/cm/qp_parameters.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/cm/private_data.hpp"

namespace rocemu::cm {
namespace {

/// RoCE has no LIDs, and Linux sends the permissive one.
constexpr std::uint16_t kPermissiveLid = 0xFFFF;
constexpr std::uint8_t kMaxRetryCount = 7;

std::uint8_t within_device_limit(std::uint8_t depth) {
  return std::min<std::uint8_t>(depth, abi::kMaxReadsAndAtomics);
}

/// One side's initiator depth is the other's responder resources.
abi::CmParameters event_parameters(const auto& message) {
  return with_private_data({.qpn = raw(message.qpn),
                            .responder_resources = message.initiator_depth,
                            .initiator_depth = message.responder_resources,
                            .rnr_retry = message.rnr_retry,
                            .flow_control = message.flow_control,
                            .has_srq = message.has_srq},
                           message.private_data);
}

/// Fills the fields that a REQ and a REP share.
void fill_common_fields(const abi::CmParameters& parameters, wire::Psn starting_psn, std::uint64_t guid,
                        auto& message) {
  if (parameters.qpn > wire::kMask24) throw abi::ErrnoError{EINVAL, "qp_num has more than 24 bits"};
  pack_private_data(parameters, message.private_data);
  message.guid = guid;
  message.qpn = wire::Qpn{parameters.qpn};
  message.starting_psn = starting_psn;
  message.responder_resources = parameters.responder_resources;
  message.initiator_depth = parameters.initiator_depth;
  message.rnr_retry = std::min(parameters.rnr_retry, kMaxRetryCount);
  message.flow_control = parameters.flow_control != 0;
  message.has_srq = parameters.has_srq != 0;
}

void apply_remote_fields(const auto& message, QpParameters& qp) {
  qp.peer_qpn = message.qpn;
  qp.send_psn = message.starting_psn;
  qp.responder_resources = within_device_limit(message.initiator_depth);
  qp.initiator_depth = within_device_limit(message.responder_resources);
  qp.rnr_retry = message.rnr_retry;
}

}  // namespace

ConnectParams params_from(const wire::ConnectRequest& request, const transport::PortSettings& port) {
  const wire::CmPath& path = request.path;
  ConnectParams params{
      .service_id = request.service_id,
      .type = request.transport == wire::CmTransport::kUc ? abi::QpType::kUc : abi::QpType::kRc,
      .path = {.vector = {.destination = path.local.gid,
                          .flow_label = path.flow_label,
                          .source_index = port.index_of(path.remote),
                          .hop_limit = path.hop_limit,
                          .traffic_class = path.traffic_class,
                          .service_level = path.service_level,
                          .port = port.number},
               .mtu = wire::mtu_from_code(request.mtu_code),
               .ack_timeout = path.ack_timeout},
      .parameters = event_parameters(request)};
  params.parameters.retry_count = request.retry_count;
  return params;
}

wire::ConnectRequest QpParameters::make_request(const ConnectParams& params, const CmPort& cm_port) {
  *this = {.type = params.type,
           .path = params.path,
           .qpn = wire::Qpn{params.parameters.qpn},
           .receive_psn = wire::Psn{cm_port.random()},
           .responder_resources = params.parameters.responder_resources,
           .initiator_depth = params.parameters.initiator_depth,
           .retry_count = std::min(params.parameters.retry_count, kMaxRetryCount)};
  wire::ConnectRequest request{
      .service_id = params.service_id,
      .remote_response_timeout = kResponseTimeout,
      .transport = type == abi::QpType::kUc ? wire::CmTransport::kUc : wire::CmTransport::kRc,
      .local_response_timeout = kResponseTimeout,
      .retry_count = retry_count,
      .pkey = wire::kDefaultPkey,
      .mtu_code = wire::mtu_code(path.mtu),
      .max_cm_retries = kMaxRetries,
      .path = {.local_lid = kPermissiveLid,
               .remote_lid = kPermissiveLid,
               .local = cm_port.port.gids.at(path.vector.source_index),
               .remote = {path.vector.destination},
               .flow_label = path.vector.flow_label,
               .traffic_class = path.vector.traffic_class,
               .hop_limit = path.vector.hop_limit,
               .ack_timeout = path.ack_timeout}};
  fill_common_fields(params.parameters, receive_psn, cm_port.guid, request);
  return request;
}

abi::CmParameters QpParameters::apply_reply(const wire::ConnectReply& reply) {
  apply_remote_fields(reply, *this);
  path.ack_timeout = std::max(path.ack_timeout, reply.ack_delay);
  return event_parameters(reply);
}

void QpParameters::apply_request(const wire::ConnectRequest& request, const CmPort& cm_port) {
  const ConnectParams params = params_from(request, cm_port.port);
  *this = {.type = params.type,
           .path = params.path,
           .receive_psn = wire::Psn{cm_port.random()},
           .retry_count = request.retry_count};
  apply_remote_fields(request, *this);
}

wire::ConnectReply QpParameters::make_reply(const abi::CmParameters& parameters, const CmPort& cm_port) {
  wire::ConnectReply reply{.ack_delay = abi::kAckDelay};
  fill_common_fields(parameters, receive_psn, cm_port.guid, reply);
  qpn = reply.qpn;
  responder_resources = parameters.responder_resources;
  initiator_depth = parameters.initiator_depth;
  return reply;
}

abi::PlanQpState::Reply QpParameters::plan(abi::QpState state) const {
  using enum abi::QpAttribute;
  using Mask = abi::Flags<abi::QpAttribute>;
  const auto if_reliable = [&](Mask mask) { return type == abi::QpType::kRc ? mask : Mask{}; };

  if (state == abi::QpState::kInit) {
    abi::Flags<abi::Access> access{abi::Access::kRemoteWrite};
    access.set(abi::Access::kRemoteRead, responder_resources > 0);
    access.set(abi::Access::kRemoteAtomic, responder_resources > 0);
    access.set(abi::Access::kFlushGlobal, responder_resources > 0);
    return {.mask = {kState, kAccess, kPkeyIndex, kPort},
            .attributes = {.state = state, .access = access, .port = path.vector.port}};
  }
  if (state == abi::QpState::kReadyToReceive) {
    // The RNR timer stays at zero, as on Linux. That is the longest wait, 655 ms.
    return {.mask = Mask{kState, kPath, kPathMtu, kRemoteQpn, kReceivePsn} |
                    if_reliable({kResponderResources, kMinRnrTimer}),
            .attributes = {.state = state,
                           .path = path.vector,
                           .path_mtu = path.mtu,
                           .remote_qpn = raw(peer_qpn),
                           .receive_psn = receive_psn.raw(),
                           .responder_resources = responder_resources}};
  }
  if (state != abi::QpState::kReadyToSend) throw abi::ErrnoError{EINVAL, "qp_state must be INIT, RTR or RTS"};
  return {.mask = Mask{kState, kSendPsn} | if_reliable({kTimeout, kRetryCount, kRnrRetry, kInitiatorDepth}),
          .attributes = {.state = state,
                         .send_psn = send_psn.raw(),
                         .timeout = path.ack_timeout,
                         .retry_count = retry_count,
                         .rnr_retry = rnr_retry,
                         .initiator_depth = initiator_depth}};
}

}  // namespace rocemu::cm
