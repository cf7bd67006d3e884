#include "emulator/core/cm/sidr.hpp"

#include "emulator/abi/errno_error.hpp"

namespace rocemu::cm {

Sidr::Sidr(const Setup& setup, const Call& call)
    : Exchange{setup}, state_{State::kAsking}, service_id_{call.service_id}, destination_{call.path.vector} {
  wire::SidrRequest request{.sender = id(), .pkey = wire::kDefaultPkey, .service_id = service_id_};
  pack_private_data(call.parameters, request.private_data);
  send_until_answered(request);
}

Sidr::Sidr(const Setup& setup, const wire::SidrRequest& request)
    : Exchange{setup}, state_{State::kAsked}, service_id_{request.service_id} {
  set_peer_id(request.sender);
}

void Sidr::accept(const abi::CmParameters& parameters) { answer(wire::SidrStatus::kFound, parameters); }

void Sidr::reject(wire::RejectReason /*reason*/, const abi::CmParameters& parameters) {
  answer(wire::SidrStatus::kRefused, with_private_data({}, private_data_of(parameters)));
}

void Sidr::answer(wire::SidrStatus status, const abi::CmParameters& parameters) {
  if (state_ != State::kAsked) throw abi::ErrnoError{EINVAL, "the id has no request to answer"};
  wire::SidrReply reply{.receiver = peer_id(),
                        .status = status,
                        .qpn = wire::Qpn{parameters.qpn},
                        .service_id = service_id_,
                        .qkey = parameters.qkey};
  pack_private_data(parameters, reply.private_data);
  send(reply);
  state_ = State::kAnswered;
  linger(kDefaultAckTimeout);
}

bool Sidr::receive(const wire::Mad& mad) {
  if (std::holds_alternative<wire::SidrRequest>(mad.message)) {
    station().counters.add(transport::Counter::kCmDuplicates);
    repeat_answer();
    return true;
  }
  const auto* reply = std::get_if<wire::SidrReply>(&mad.message);
  if (reply == nullptr || state_ != State::kAsking) return false;

  state_ = State::kClosed;
  stop_repeating();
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

void Sidr::wind_up() {
  if (state_ == State::kAsked) answer(wire::SidrStatus::kRefused, {});
  if (state_ == State::kAsking) stop_repeating();
}

void Sidr::on_no_answer() {
  state_ = State::kClosed;
  report({.type = abi::CmEventType::kUnreachable, .status = -ETIMEDOUT});
}

}  // namespace rocemu::cm
