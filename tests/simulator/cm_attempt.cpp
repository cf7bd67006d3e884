#include "tests/simulator/cm_attempt.hpp"

#include <utility>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;
using abi::CmEventType;

bool starts_with_private_data(const abi::CmParameters& heard, const abi::CmParameters& said) {
  return heard.private_size >= said.private_size && heard.private_data == said.private_data;
}

bool is_mirrored(const abi::CmParameters& heard, const abi::CmParameters& said) {
  return heard.responder_resources == said.initiator_depth &&
         heard.initiator_depth == said.responder_resources && heard.rnr_retry == said.rnr_retry;
}

}  // namespace

CmAttempt::CmAttempt(std::uint8_t number, CmUser& client, CmUser& server, std::size_t server_station,
                     SeededRandom& rng)
    : rng_{rng},
      number_{number},
      server_{server},
      address_{Host::path_to(server_station, rng.percent(30)).destination},
      is_sidr_{rng.percent(20)},
      has_listener_{rng.percent(90)},
      is_rejected_{rng.percent(15)},
      client_disconnects_{rng.percent(60)},
      server_disconnects_{!client_disconnects_ || rng.percent(40)},
      active_{make_side(client, rng.between(1, is_sidr_ ? 180 : 56))} {
  active_.offer.private_data[0] = std::byte{number};
  active_.decides_at = 1us * rng.between(0, 1000);
  const std::uint32_t room = is_rejected_ ? 148 : 196;
  answer_ = make_side(server, rng.between(0, is_sidr_ ? 136 : room)).offer;

  may_break_ = !is_sidr_ && rng.percent(25);
  server_quits_ = may_break_ && rng.percent(50);
  if (may_break_ && !server_quits_) active_.quits_at = active_.decides_at + draw_delay();
}

CmAttempt::Side CmAttempt::make_side(CmUser& user, std::size_t private_size) {
  const Cq cq = user.host.create_cq(4);
  const Qp qp = user.host.create_qp(is_sidr_ ? abi::QpType::kUd : abi::QpType::kRc, cq, 1);
  abi::CmParameters offer{.qpn = raw(qp.qpn),
                          .responder_resources = static_cast<std::uint8_t>(rng_.between(0, 16)),
                          .initiator_depth = static_cast<std::uint8_t>(rng_.between(0, 16)),
                          .retry_count = 7,
                          .rnr_retry = static_cast<std::uint8_t>(rng_.between(0, 7)),
                          .private_size = static_cast<std::uint8_t>(private_size)};
  rng_.fill(MutableBytes{offer.private_data}.first(private_size));
  return {.user = user, .offer = offer, .cq = cq, .qp = qp};
}

// A program's delay is at times longer than one retry, or than all of them, which only an MRA survives. SIDR
// has no MRA.
Time CmAttempt::draw_delay() {
  return rng_.one_of<Time>({0us, 0us, 3us, 12us, 30us, 2ms, 6s, is_sidr_ ? 6s : 100s});
}

abi::Sge CmAttempt::buffer(const Side& side, std::uint64_t half) const {
  const Range range{((2 * std::uint64_t{number_}) + half) * kMessageSize, kMessageSize};
  return {.address = range.address, .length = kMessageSize, .key = side.user.host.register_mr(range).key};
}

void CmAttempt::act(Time now) {
  const auto step = [&](Side& side) {
    if (side.decides_at <= now) {
      side.decides_at = kNever;
      if (&side != &active_) return respond(side);
      return side.stage == Stage::kNotStarted ? connect() : confirm();
    }
    if (side.quits_at <= now) destroy(side);
  };
  step(active_);
  poll(active_);
  for (Side& passive : passives_) {
    step(passive);
    poll(passive);
  }
}

Time CmAttempt::next_action() const {
  Time next = std::min(active_.decides_at, active_.quits_at);
  for (const Side& passive : passives_) next = std::min({next, passive.decides_at, passive.quits_at});
  return next;
}

void CmAttempt::connect() {
  active_.id = &active_.user.resolve(is_sidr_ ? abi::PortSpace::kUdp : abi::PortSpace::kTcp, address_,
                                     has_listener_ ? kListeningPort : kListeningPort + 1);
  active_.id->serve(abi::Connect{.parameters = active_.offer});
  active_.stage = Stage::kWaiting;
}

void CmAttempt::on_request(const abi::CmEvent& event, Time now) {
  insist(has_listener_, "a request reaches only the port that it names");
  insist(starts_with_private_data(event.parameters, active_.offer), "a request's private data arrives whole");
  insist(is_sidr_ || is_mirrored(event.parameters, active_.offer), "a request's depths arrive swapped");
  insist(std::ranges::none_of(passives_, [](const Side& other) { return other.stage == Stage::kConnected; }),
         "a duplicate request is not taken for a new one");

  Side& passive = passives_.emplace_back(make_side(server_, 0));
  passive.offer = answer_;
  passive.offer.qpn = raw(passive.qp.qpn);
  passive.id = server_.service.find(event.new_id);
  passive.stage = Stage::kDeciding;
  passive.decides_at = now + draw_delay();
  if (std::exchange(server_quits_, false)) passive.quits_at = now + draw_delay();
}

void CmAttempt::respond(Side& passive) {
  try {
    if (is_rejected_) {
      passive.id->serve(abi::Reject{.parameters = passive.offer});
    } else {
      if (!is_sidr_) passive.user.bring_up(*passive.id, passive.qp);
      if (!is_sidr_) passive.qp.receives.post(0, std::array{buffer(passive, 1)});
      passive.id->serve(abi::Accept{.parameters = passive.offer});
    }
  } catch (const abi::ErrnoError&) {
    insist(may_break_, "a request can be answered unless its caller has gone");
    return destroy(passive);
  }
  passive.stage = Stage::kWaiting;
  if (is_rejected_ || is_sidr_) destroy(passive);
}

// The message follows the RTU at once, and overtakes it whenever that is lost or late.
void CmAttempt::confirm() {
  active_.user.bring_up(*active_.id, active_.qp);
  active_.id->serve(abi::Accept{});
  active_.stage = Stage::kConnected;
  const std::array message{buffer(active_, 0)};
  active_.user.host.post_send(active_.qp,
                              {.opcode = abi::SendOpcode::kSend, .flags = {abi::SendFlag::kSignalled}},
                              std::as_bytes(std::span{message}));
}

void CmAttempt::poll(Side& side) {
  const std::optional<abi::Cqe> completion = side.cq.poll();
  if (!completion || side.stage > Stage::kConnected) return;
  const bool succeeded = completion->status == abi::WcStatus::kSuccess;
  if (&side == &active_) {
    insist(succeeded || may_break_ || server_disconnects_, "the QPs that a connection sets up carry data");
    if (client_disconnects_ || !succeeded) disconnect(side);
  } else if (succeeded) {
    insist(side.stage == Stage::kConnected, "a connection is established by the time that its data arrives");
    if (server_disconnects_) disconnect(side);
  }
}

bool CmAttempt::on_event(const CmUser& user, const abi::CmEvent& event, Time now) {
  const auto is_for = [&](const Side& side) {
    return &side.user == &user && side.id != nullptr && side.id->handle() == event.id;
  };
  const auto passive = std::ranges::find_if(passives_, is_for);
  if (passive == passives_.end() && !is_for(active_)) return false;
  on_event(passive != passives_.end() ? *passive : active_, event, now);
  return true;
}

void CmAttempt::on_event(Side& side, const abi::CmEvent& event, Time now) {
  const auto is_from_a_callee = [&] {
    return starts_with_private_data(event.parameters, answer_) &&
           std::ranges::count(passives_, event.parameters.qpn,
                              [](const Side& each) { return each.offer.qpn; }) == 1;
  };
  switch (event.type) {
    case CmEventType::kAddressResolved:
    case CmEventType::kRouteResolved: return;
    case CmEventType::kConnectResponse:
      insist(&side == &active_ && side.stage == Stage::kWaiting, "a caller gets one response");
      insist(is_from_a_callee() && is_mirrored(event.parameters, answer_),
             "a response arrives as it was sent");
      side.stage = Stage::kDeciding;
      side.decides_at = now + draw_delay();
      return;
    case CmEventType::kEstablished:
      insist(!std::exchange(has_been_established_, true), "a call is established once");
      insist(side.stage == Stage::kWaiting && (&side == &active_) == is_sidr_,
             "only who waits is established");
      insist(!is_sidr_ || is_from_a_callee(), "a lookup finds the QP that answered");
      side.stage = Stage::kConnected;
      if (is_sidr_) destroy(side);
      return;
    case CmEventType::kDisconnected:
      insist(side.stage < Stage::kDisconnected && event.status == 0,
             "a disconnect is reported once, and is answered");
      insist(side.stage == Stage::kConnected || may_break_, "nobody hangs up before the message has arrived");
      disconnect(side);
      side.stage = Stage::kDisconnected;
      if (rng_.percent(50)) destroy(side);
      return;
    case CmEventType::kTimeWaitExit:
      insist(side.stage == Stage::kDisconnected, "time-wait follows a disconnect");
      return destroy(side);
    default: on_failure(side, event); return destroy(side);
  }
}

void CmAttempt::on_failure(const Side& side, const abi::CmEvent& event) const {
  insist(event.status > 0, "no retries run out on a live peer");
  insist(event.type == (is_sidr_ ? CmEventType::kUnreachable : CmEventType::kRejected),
         "no event is unexpected");
  if (may_break_) return;
  if (&side != &active_) {
    insist(side.stage == Stage::kWaiting && passives_.size() > 1,
           "only a request's late copy fails on the server");
  } else if (has_listener_) {
    insist(is_rejected_ && event.status == (is_sidr_ ? 2 : 28), "a call fails only if it is refused");
    insist(starts_with_private_data(event.parameters, answer_), "a refusal's private data arrives whole");
  } else {
    insist(event.status == (is_sidr_ ? 1 : 8), "a call to a closed port is told so");
  }
}

void CmAttempt::disconnect(Side& side) {
  if (side.user.host.state_of(side.qp) != abi::QpState::kReset)
    side.user.host.move_to(side.qp, abi::QpState::kError);
  side.id->serve(abi::Disconnect{});
}

void CmAttempt::destroy(Side& side) {
  side.user.host.move_to(side.qp, abi::QpState::kReset);
  side.user.channel.destroy_id(*std::exchange(side.id, nullptr));
  side.stage = Stage::kGone;
  side.decides_at = side.quits_at = kNever;
}

bool CmAttempt::is_finished() const {
  const auto is_gone = [](const Side& side) { return side.stage == Stage::kGone; };
  return is_gone(active_) && std::ranges::all_of(passives_, is_gone);
}

}  // namespace rocemu::test
