#include "emulator/transport/transitions.hpp"

#include <fmt/format.h>

#include "emulator/abi/names.hpp"
#include "emulator/abi/refusal.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {
namespace {

using abi::QpState;
using abi::QpType;
using abi::Refusal;
using enum abi::QpAttribute;

struct Rule {
  AttributeMask required;
  AttributeMask optional;
};

AttributeMask pick(QpType type, AttributeMask datagram, AttributeMask connected,
                   AttributeMask reliable = {}) {
  if (type == QpType::kUd) return datagram;
  return type == QpType::kUc ? connected : connected | reliable;
}

std::optional<Rule> rule_for(QpType type, QpState from, QpState to) {
  const AttributeMask initial = pick(type, {kPkeyIndex, kPort, kQkey}, {kPkeyIndex, kPort, kAccess});
  const AttributeMask while_sending =
      pick(type, {kCurrentState, kQkey}, {kCurrentState, kAccess, kAlternatePath, kMigrationState},
           {kMinRnrTimer});
  const auto is = [&](QpState start, QpState end) { return from == start && to == end; };

  if (to == QpState::kReset || (to == QpState::kError && from != QpState::kReset)) return Rule{};
  if (is(QpState::kReset, QpState::kInit)) return Rule{.required = initial, .optional = {}};
  if (is(QpState::kInit, QpState::kInit)) return Rule{.required = {}, .optional = initial};
  if (is(QpState::kInit, QpState::kReadyToReceive)) {
    return Rule{.required = pick(type, {}, {kPath, kPathMtu, kRemoteQpn, kReceivePsn},
                                 {kResponderResources, kMinRnrTimer}),
                .optional = pick(type, {kPkeyIndex, kQkey}, {kPkeyIndex, kAccess, kAlternatePath})};
  }
  if (is(QpState::kReadyToReceive, QpState::kReadyToSend)) {
    return Rule{
        .required = pick(type, {kSendPsn}, {kSendPsn}, {kTimeout, kRetryCount, kRnrRetry, kInitiatorDepth}),
        .optional = while_sending};
  }
  if (is(QpState::kReadyToSend, QpState::kReadyToSend))
    return Rule{.required = {}, .optional = while_sending};
  return std::nullopt;
}

std::string names_of(AttributeMask mask) {
  std::string names;
  for (std::uint32_t bits = mask.bits(); bits != 0; bits &= bits - 1) {
    if (!names.empty()) names += ", ";
    names += describe(static_cast<abi::QpAttribute>(bits & -bits));
  }
  return names;
}

void check_transition(QpType type, QpState from, QpState to, AttributeMask mask) {
  if (from == QpState::kReadyToSend && to == QpState::kSendQueueDrained) {
    throw Refusal{EOPNOTSUPP, "qp_state SQD is not supported"};
  }
  const std::optional<Rule> rule = rule_for(type, from, to);
  if (!rule) throw Refusal{EINVAL, fmt::format("qp_state: a QP cannot go from {} to {}", from, to)};

  const auto refuse_if_any = [&](AttributeMask bits, int error, std::string_view complaint) {
    if (bits.empty()) return;
    throw Refusal{error, fmt::format("attr_mask for {} from {} to {} {} {}", type, from, to, complaint,
                                     names_of(bits))};
  };
  refuse_if_any(rule->required.without(mask), EINVAL, "lacks");
  refuse_if_any(mask.without(rule->required | rule->optional | AttributeMask{kState, kRateLimit}), EINVAL,
                "must not have");
  refuse_if_any(mask & AttributeMask{kAlternatePath, kRateLimit}, EOPNOTSUPP, "has the unsupported");
}

void check_path_mtu(std::uint32_t mtu, const LocalPort& port) {
  if (!wire::is_mtu(mtu)) throw Refusal{EINVAL, "path_mtu is no IBV_MTU value"};
  if (mtu > port.mtu) {
    throw Refusal{EINVAL, fmt::format("path_mtu {} is above the port's active MTU of {}", mtu, port.mtu)};
  }
}

}  // namespace

AttributeMask required_attributes(QpType type, QpState from, QpState to) {
  return AttributeMask{kState} | rule_for(type, from, to).value_or(Rule{}).required;
}

abi::QpAttributes apply_attributes(QpType type, const abi::QpAttributes& current, AttributeMask mask,
                                   const abi::QpAttributes& given, const LocalPort& port) {
  using Attributes = abi::QpAttributes;
  Attributes next = current;
  const auto take = [&](abi::QpAttribute bit, auto Attributes::* field) {
    if (mask.has(bit)) next.*field = given.*field;
  };
  const auto take_up_to = [&](abi::QpAttribute bit, auto Attributes::* field, std::string_view name,
                              unsigned most) {
    take(bit, field);
    if (next.*field > most)
      throw Refusal{EINVAL, fmt::format("{} is {}, and at most {}", name, next.*field, most)};
  };

  take(kState, &Attributes::state);
  check_transition(type, current.state, next.state, mask);
  if (mask.has(kCurrentState) && given.current_state != current.state) {
    throw Refusal{EINVAL,
                  fmt::format("cur_qp_state is {}, but the QP is in {}", given.current_state, current.state)};
  }
  if (mask.has(kPort) && given.port != abi::kPortNumber) {
    throw Refusal{EINVAL,
                  fmt::format("port_num is {}, and the only port is {}", given.port, abi::kPortNumber)};
  }
  if (mask.has(kPathMtu)) check_path_mtu(given.path_mtu, port);
  if (mask.has(kMigrationState) && given.migration_state != 0) {
    throw Refusal{EOPNOTSUPP, "path_mig_state: path migration is not supported"};
  }

  take(kPort, &Attributes::port);
  take(kAccess, &Attributes::access);
  take(kQkey, &Attributes::qkey);
  take(kPath, &Attributes::path);
  take(kPathMtu, &Attributes::path_mtu);
  take(kReceivePsn, &Attributes::receive_psn);
  take(kSendPsn, &Attributes::send_psn);
  take_up_to(kRemoteQpn, &Attributes::remote_qpn, "dest_qp_num", wire::kMask24);
  take_up_to(kPkeyIndex, &Attributes::pkey_index, "pkey_index", abi::kPkeyTableSize - 1);
  take_up_to(kTimeout, &Attributes::timeout, "timeout", 31);
  take_up_to(kMinRnrTimer, &Attributes::min_rnr_timer, "min_rnr_timer", 31);
  take_up_to(kRetryCount, &Attributes::retry_count, "retry_cnt", 7);
  take_up_to(kRnrRetry, &Attributes::rnr_retry, "rnr_retry", 7);
  take_up_to(kInitiatorDepth, &Attributes::initiator_depth, "max_rd_atomic", abi::kMaxReadsAndAtomics);
  take_up_to(kResponderResources, &Attributes::responder_resources, "max_dest_rd_atomic",
             abi::kMaxReadsAndAtomics);
  return next;
}

}  // namespace rocemu::transport
