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

Call::Call(std::uint8_t number, CmUser& client, CmUser& server, std::size_t server_station, Dice& dice)
    : dice_{dice},
      number_{number},
      server_{server},
      address_{Host::path_to(server_station, dice.percent(30)).destination},
      is_sidr_{dice.percent(20)},
      is_offered_{dice.percent(90)},
      is_refused_{dice.percent(15)},
      client_hangs_up_{dice.percent(60)},
      server_hangs_up_{!client_hangs_up_ || dice.percent(40)},
      caller_{make_side(client, dice.between(1, is_sidr_ ? 180 : 56))} {
  caller_.offer.private_data[0] = std::byte{number};
  caller_.decides_at = 1us * dice.between(0, 1000);
  const std::uint32_t room = is_refused_ ? 148 : 196;
  answer_ = make_side(server, dice.between(0, is_sidr_ ? 136 : room)).offer;

  may_break_ = !is_sidr_ && dice.percent(25);
  server_quits_ = may_break_ && dice.percent(50);
  if (may_break_ && !server_quits_) caller_.quits_at = caller_.decides_at + draw_thinking_time();
}

Call::Side Call::make_side(CmUser& user, std::size_t private_size) {
  const Cq cq = user.host.create_cq(4);
  const Qp qp = user.host.create_qp(is_sidr_ ? abi::QpType::kUd : abi::QpType::kRc, cq, 1);
  abi::CmParameters offer{.qpn = raw(qp.qpn),
                          .responder_resources = static_cast<std::uint8_t>(dice_.between(0, 16)),
                          .initiator_depth = static_cast<std::uint8_t>(dice_.between(0, 16)),
                          .retry_count = 7,
                          .rnr_retry = static_cast<std::uint8_t>(dice_.between(0, 7)),
                          .private_size = static_cast<std::uint8_t>(private_size)};
  dice_.fill(MutableBytes{offer.private_data}.first(private_size));
  return {.user = user, .offer = offer, .cq = cq, .qp = qp};
}

// At times longer than one retry, or than all of them, which only an MRA gets past. Lookups have no MRA.
Time Call::draw_thinking_time() {
  return dice_.one_of<Time>({0us, 0us, 3us, 12us, 30us, 2ms, 6s, is_sidr_ ? 6s : 100s});
}

abi::Sge Call::buffer(const Side& side, std::uint64_t half) const {
  const Range range{((2 * std::uint64_t{number_}) + half) * kMessageSize, kMessageSize};
  return {.address = range.address, .length = kMessageSize, .key = side.user.host.register_mr(range).key};
}

void Call::act(Time now) {
  const auto step = [&](Side& side) {
    if (side.decides_at <= now) {
      side.decides_at = kNever;
      if (&side != &caller_) return answer(side);
      return side.stage == Stage::kUnborn ? dial() : confirm();
    }
    if (side.quits_at <= now) destroy(side);
  };
  step(caller_);
  poll(caller_);
  for (Side& callee : callees_) {
    step(callee);
    poll(callee);
  }
}

Time Call::next_action() const {
  Time next = std::min(caller_.decides_at, caller_.quits_at);
  for (const Side& callee : callees_) next = std::min({next, callee.decides_at, callee.quits_at});
  return next;
}

void Call::dial() {
  caller_.id = &caller_.user.resolve(is_sidr_ ? abi::PortSpace::kUdp : abi::PortSpace::kTcp, address_,
                                     is_offered_ ? kOfferedPort : kOfferedPort + 1);
  caller_.id->serve(abi::Connect{.parameters = caller_.offer});
  caller_.stage = Stage::kWaiting;
}

void Call::on_request(const abi::CmEvent& event, Time now) {
  insist(is_offered_, "a request reaches only the port that it names");
  insist(starts_with_private_data(event.parameters, caller_.offer), "a request's private data arrives whole");
  insist(is_sidr_ || is_mirrored(event.parameters, caller_.offer), "a request's depths arrive swapped");
  insist(std::ranges::none_of(callees_, [](const Side& other) { return other.stage == Stage::kConnected; }),
         "a duplicate request is not taken for a new one");

  Side& callee = callees_.emplace_back(make_side(server_, 0));
  callee.offer = answer_;
  callee.offer.qpn = raw(callee.qp.qpn);
  callee.id = server_.service.find(event.new_id);
  callee.stage = Stage::kDeciding;
  callee.decides_at = now + draw_thinking_time();
  if (std::exchange(server_quits_, false)) callee.quits_at = now + draw_thinking_time();
}

void Call::answer(Side& callee) {
  try {
    if (is_refused_) {
      callee.id->serve(abi::Reject{.parameters = callee.offer});
    } else {
      if (!is_sidr_) callee.user.bring_up(*callee.id, callee.qp);
      if (!is_sidr_) callee.qp.receives.post(0, std::array{buffer(callee, 1)});
      callee.id->serve(abi::Accept{.parameters = callee.offer});
    }
  } catch (const abi::ErrnoError&) {
    insist(may_break_, "a request can be answered unless its caller has gone");
    return destroy(callee);
  }
  callee.stage = Stage::kWaiting;
  if (is_refused_ || is_sidr_) destroy(callee);
}

// The message follows the RTU at once, and overtakes it whenever that is lost or late.
void Call::confirm() {
  caller_.user.bring_up(*caller_.id, caller_.qp);
  caller_.id->serve(abi::Accept{});
  caller_.stage = Stage::kConnected;
  const std::array message{buffer(caller_, 0)};
  caller_.user.host.post_send(caller_.qp,
                              {.opcode = abi::SendOpcode::kSend, .flags = {abi::SendFlag::kSignalled}},
                              std::as_bytes(std::span{message}));
}

void Call::poll(Side& side) {
  const std::optional<abi::Cqe> completion = side.cq.poll();
  if (!completion || side.stage > Stage::kConnected) return;
  const bool succeeded = completion->status == abi::WcStatus::kSuccess;
  if (&side == &caller_) {
    insist(succeeded || may_break_ || server_hangs_up_, "the QPs that a connection sets up carry data");
    if (client_hangs_up_ || !succeeded) hang_up(side);
  } else if (succeeded) {
    insist(side.stage == Stage::kConnected, "a connection is established by the time that its data arrives");
    if (server_hangs_up_) hang_up(side);
  }
}

bool Call::on_event(const CmUser& user, const abi::CmEvent& event, Time now) {
  const auto is_for = [&](const Side& side) {
    return &side.user == &user && side.id != nullptr && side.id->handle() == event.id;
  };
  const auto callee = std::ranges::find_if(callees_, is_for);
  if (callee == callees_.end() && !is_for(caller_)) return false;
  on_event(callee != callees_.end() ? *callee : caller_, event, now);
  return true;
}

void Call::on_event(Side& side, const abi::CmEvent& event, Time now) {
  const auto is_from_a_callee = [&] {
    return starts_with_private_data(event.parameters, answer_) &&
           std::ranges::count(callees_, event.parameters.qpn,
                              [](const Side& each) { return each.offer.qpn; }) == 1;
  };
  switch (event.type) {
    case CmEventType::kAddressResolved:
    case CmEventType::kRouteResolved: return;
    case CmEventType::kConnectResponse:
      insist(&side == &caller_ && side.stage == Stage::kWaiting, "a caller gets one response");
      insist(is_from_a_callee() && is_mirrored(event.parameters, answer_),
             "a response arrives as it was sent");
      side.stage = Stage::kDeciding;
      side.decides_at = now + draw_thinking_time();
      return;
    case CmEventType::kEstablished:
      insist(!std::exchange(has_been_established_, true), "a call is established once");
      insist(side.stage == Stage::kWaiting && (&side == &caller_) == is_sidr_,
             "only who waits is established");
      insist(!is_sidr_ || is_from_a_callee(), "a lookup finds the QP that answered");
      side.stage = Stage::kConnected;
      if (is_sidr_) destroy(side);
      return;
    case CmEventType::kDisconnected:
      insist(side.stage < Stage::kDisconnected && event.status == 0,
             "a disconnect is reported once, and is answered");
      insist(side.stage == Stage::kConnected || may_break_, "nobody hangs up before the message has arrived");
      hang_up(side);
      side.stage = Stage::kDisconnected;
      if (dice_.percent(50)) destroy(side);
      return;
    case CmEventType::kTimeWaitExit:
      insist(side.stage == Stage::kDisconnected, "time-wait follows a disconnect");
      return destroy(side);
    default: on_failure(side, event); return destroy(side);
  }
}

void Call::on_failure(const Side& side, const abi::CmEvent& event) const {
  insist(event.status > 0, "no retries run out on a live peer");
  insist(event.type == (is_sidr_ ? CmEventType::kUnreachable : CmEventType::kRejected),
         "no event is unexpected");
  if (may_break_) return;
  if (&side != &caller_) {
    insist(side.stage == Stage::kWaiting && callees_.size() > 1,
           "only a request's late copy fails on the server");
  } else if (is_offered_) {
    insist(is_refused_ && event.status == (is_sidr_ ? 2 : 28), "a call fails only if it is refused");
    insist(starts_with_private_data(event.parameters, answer_), "a refusal's private data arrives whole");
  } else {
    insist(event.status == (is_sidr_ ? 1 : 8), "a call to a closed port is told so");
  }
}

void Call::hang_up(Side& side) {
  if (side.user.host.state_of(side.qp) != abi::QpState::kReset)
    side.user.host.move_to(side.qp, abi::QpState::kError);
  side.id->serve(abi::Disconnect{});
}

void Call::destroy(Side& side) {
  side.user.host.move_to(side.qp, abi::QpState::kReset);
  side.user.channel.destroy_id(*std::exchange(side.id, nullptr));
  side.stage = Stage::kGone;
  side.decides_at = side.quits_at = kNever;
}

bool Call::is_finished() const {
  const auto is_gone = [](const Side& side) { return side.stage == Stage::kGone; };
  return is_gone(caller_) && std::ranges::all_of(callees_, is_gone);
}

}  // namespace rocemu::test
