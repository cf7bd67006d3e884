#include "emulator/core/cm/sidr.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/cm/private_data.hpp"

namespace rocemu::cm {

Sidr::Sidr(const Setup& setup, const ConnectParams& params)
    : IbCmId{setup},
      state_{State::kReqSent},
      service_id_{params.service_id},
      destination_{params.path.vector} {
  wire::SidrRequest request{.sender = local_id(), .pkey = wire::kDefaultPkey, .service_id = service_id_};
  pack_private_data(params.parameters, request.private_data);
  send_with_retries(request);
}

Sidr::Sidr(const Setup& setup, const wire::SidrRequest& request)
    : IbCmId{setup}, state_{State::kReqReceived}, service_id_{request.service_id} {
  set_remote_id(request.sender);
}

void Sidr::accept(const abi::CmParameters& parameters) { answer(wire::SidrStatus::kFound, parameters); }

void Sidr::reject(wire::RejectReason /*reason*/, const abi::CmParameters& parameters) {
  answer(wire::SidrStatus::kRefused, with_private_data({}, private_data_of(parameters)));
}

void Sidr::answer(wire::SidrStatus status, const abi::CmParameters& parameters) {
  if (state_ != State::kReqReceived) throw abi::ErrnoError{EINVAL, "the id has no request to answer"};
  wire::SidrReply reply{.receiver = remote_id(),
                        .status = status,
                        .qpn = wire::Qpn{parameters.qpn},
                        .service_id = service_id_,
                        .qkey = parameters.qkey};
  pack_private_data(parameters, reply.private_data);
  send(reply);
  state_ = State::kRepSent;
  enter_timewait(kDefaultAckTimeout);
}

bool Sidr::receive(const wire::Mad& mad) {
  if (std::holds_alternative<wire::SidrRequest>(mad.message)) {
    cm_port().counters.add(transport::Counter::kCmDuplicates);
    resend_last();
    return true;
  }
  const auto* reply = std::get_if<wire::SidrReply>(&mad.message);
  if (reply == nullptr || state_ != State::kReqSent) return false;

  state_ = State::kClosed;
  cancel_retries();
  if (reply->status == wire::SidrStatus::kFound) {
    report(
        {.type = abi::CmEventType::kEstablished,
         .parameters = with_private_data({.qpn = raw(reply->qpn), .qkey = reply->qkey}, reply->private_data),
         .destination = destination_});
  } else {
    report({.type = abi::CmEventType::kUnreachable,
            .status = static_cast<std::int32_t>(reply->status),
            .parameters = with_private_data({}, reply->private_data)});
  }
  return true;
}

void Sidr::on_release() {
  if (state_ == State::kReqReceived) answer(wire::SidrStatus::kRefused, {});
  if (state_ == State::kReqSent) cancel_retries();
}

void Sidr::on_retries_exhausted() {
  state_ = State::kClosed;
  report({.type = abi::CmEventType::kUnreachable, .status = -ETIMEDOUT});
}

}  // namespace rocemu::cm
