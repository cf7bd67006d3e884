#include "emulator/core/transport/qp_state_machine.hpp"

#include <fmt/format.h>

#include <string>
#include <utility>

#include "emulator/abi/names.hpp"

namespace rocemu::transport {

using abi::QpState;

void QpStateMachine::modify(AttributeMask mask, const abi::QpAttributes& given) {
  abi::QpAttributes next = apply_attributes(qp_.type, attributes_, mask, given);
  check_attribute_values(mask, next, path_, limits_);
  path_.resolve_routes(mask, next);

  if (next.state != QpState::kSendQueueDrained) next.is_draining = next.notifies_when_drained = 0;
  if (std::exchange(attributes_, next).state != next.state) {
    if (next.state == QpState::kReset) attributes_ = {};
    if (next.state == QpState::kReset || next.state == QpState::kReadyToSend) diagnostics_.clear_failure();
    if (next.state == QpState::kSendQueueDrained) attributes_.is_draining = 1;
    enter(next.state);
  }
  path_.follow(attributes_);
}

void QpStateMachine::finish_draining() {
  attributes_.is_draining = 0;
  if (attributes_.notifies_when_drained != 0) raise(abi::EventType::kSendQueueDrained);
}

void QpStateMachine::migrate() {
  const abi::AlternatePath alternate = std::exchange(attributes_.alternate, {});
  attributes_.path = alternate.vector;
  attributes_.port = alternate.vector.port;
  attributes_.pkey_index = alternate.pkey_index;
  attributes_.timeout = alternate.timeout;
  attributes_.migration_state = abi::MigrationState::kMigrated;
  path_.use_alternate_route();
  path_.follow(attributes_);
  diagnostics_.count(Counter::kPathMigrations);
  raise(abi::EventType::kPathMigrated);
}

void QpStateMachine::fail(QpFailure why) {
  if (is_in_error()) return;
  enter(QpState::kError);
  report(std::move(why));
}

void QpStateMachine::fail_fatally(QpFailure why) {
  fail(std::move(why));
  raise(qp_.type == abi::QpType::kReceiveWq ? abi::EventType::kWqFatal : abi::EventType::kQpFatal);
}

void QpStateMachine::fail_for_overrun(const CompletionQueue& cq) {
  if (cq.is_broken_on_purpose())
    return fail_fatally(
        {.reason = "one of its CQs was broken by `rocemu fault cq-error`", .is_injected = true});
  fail_fatally({fmt::format("one of its CQs overran, because its {} entries are too few or it was not polled",
                            cq.depth)});
}

void QpStateMachine::fail_sends(QpFailure why) {
  enter(is_reliable(qp_.type) ? QpState::kError : QpState::kSendQueueError);
  report(std::move(why));
}

void QpStateMachine::raise(abi::EventType type) const {
  diagnostics_.trace(abi::TraceKind::kEvent, [&] { return TraceText{std::string{describe(type)}}; });
  qp_.events.deliver(abi::Handle::kNone, {.type = type, .object = qp_.handle});
}

void QpStateMachine::enter(QpState state) {
  diagnostics_.trace(abi::TraceKind::kState, [&] {
    return TraceText{std::string{describe(state)}, std::string{describe(qp_.type)}};
  });
  attributes_.state = state;
  published_.store(state);
}

// The QP's owner examines the failure during this call, while the WQE that failed is still in the SQ.
void QpStateMachine::report(QpFailure why) {
  if (qp_.events.has_departed()) return qp_.events.explain_failure(qp_.qpn, {});
  diagnostics_.note_failure(std::move(why));
  qp_.events.explain_failure(qp_.qpn, diagnostics_.failure().reason);
}

}  // namespace rocemu::transport
