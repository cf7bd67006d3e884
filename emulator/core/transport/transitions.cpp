#include "emulator/core/transport/transitions.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu::transport {
namespace {

using abi::ErrnoError;
using abi::QpState;
using abi::QpType;
using enum abi::QpAttribute;

struct TransitionRule {
  AttributeMask required;
  AttributeMask optional;
};

/// Attributes, grouped by the kind of QP that has them. A reliable QP has those of a connected QP too.
struct ByType {
  AttributeMask datagram;
  AttributeMask connected;
  AttributeMask reliable;
  AttributeMask raw;

  AttributeMask of(QpType type) const {
    if (is_raw(type)) return raw;
    if (type == QpType::kUd) return datagram;
    return is_reliable(type) ? connected | reliable : connected;
  }
};

/// Programs give both ends of XRC the attributes of RC. As on Linux, each end may leave out those that only
/// the other uses.
AttributeMask needless_for(QpType type) {
  if (type == QpType::kXrcSend) return {kResponderResources, kMinRnrTimer};
  return type == QpType::kXrcReceive ? AttributeMask{kInitiatorDepth, kRetryCount, kRnrRetry}
                                     : AttributeMask{};
}

std::optional<TransitionRule> rule_for(QpType type, QpState from, QpState to) {
  constexpr ByType kInitial{{kPkeyIndex, kPort, kQkey}, {kPkeyIndex, kPort, kAccess}, {}, {kPort}};
  constexpr ByType kWhileSending{
      {kCurrentState, kQkey}, {kCurrentState, kAccess, kAlternatePath, kMigrationState}, {kMinRnrTimer}};
  constexpr ByType kWhileDrained{
      {kPkeyIndex, kQkey},
      {kPkeyIndex, kPath, kAccess, kAlternatePath, kMigrationState},
      {kPort, kTimeout, kRetryCount, kRnrRetry, kInitiatorDepth, kResponderResources, kMinRnrTimer}};
  struct Row {
    QpState from;
    QpState to;
    ByType required;
    ByType optional;
  };
  using enum QpState;
  constexpr auto kRows = std::to_array<Row>({
      {kReset, kInit, kInitial, {}},
      {kInit, kInit, {}, kInitial},
      {kInit,
       kReadyToReceive,
       {{}, {kPath, kPathMtu, kRemoteQpn, kReceivePsn}, {kResponderResources, kMinRnrTimer}},
       {{kPkeyIndex, kQkey}, {kPkeyIndex, kAccess, kAlternatePath}}},
      {kReadyToReceive,
       kReadyToSend,
       {{kSendPsn}, {kSendPsn}, {kTimeout, kRetryCount, kRnrRetry, kInitiatorDepth}},
       kWhileSending},
      {kReadyToSend, kReadyToSend, {}, kWhileSending},
      {kReadyToSend, kSendQueueDrained, {}, {{kDrainedNotify}, {kDrainedNotify}}},
      {kSendQueueDrained, kSendQueueDrained, {}, kWhileDrained},
      {kSendQueueDrained, kReadyToSend, {}, kWhileSending},
      {kSendQueueError, kReadyToSend, {}, {{kCurrentState, kQkey}, {kCurrentState, kAccess}}},
  });

  if (to == kReset || (to == kError && from != kReset)) return TransitionRule{};
  if (type == QpType::kReceiveWq)
    return from != kError && to == kReadyToReceive ? std::optional{TransitionRule{}} : std::nullopt;
  const auto* row =
      std::ranges::find_if(kRows, [&](const Row& each) { return each.from == from && each.to == to; });
  if (row == kRows.end()) return std::nullopt;
  const AttributeMask required = row->required.of(type);
  return TransitionRule{.required = required.without(needless_for(type)),
                        .optional = required | row->optional.of(type)};
}

void check_transition(QpType type, QpState from, QpState to, AttributeMask mask) {
  const std::optional<TransitionRule> rule = rule_for(type, from, to);
  if (!rule) throw ErrnoError{EINVAL, fmt::format("qp_state: a QP cannot go from {} to {}", from, to)};

  const auto refuse_if_any = [&](AttributeMask bits, std::string_view complaint) {
    if (bits.empty()) return;
    throw ErrnoError{EINVAL, fmt::format("attr_mask for {} from {} to {} {} {}", type, from, to, complaint,
                                         fmt::join(names_in(bits), ", "))};
  };
  refuse_if_any(rule->required.without(mask), "lacks");
  refuse_if_any(mask.without(rule->optional | AttributeMask{kState, kRateLimit}), "must not have");
}

void check_path_mtu(std::uint32_t mtu, const PortSettings& port) {
  if (!wire::is_mtu(mtu)) throw ErrnoError{EINVAL, "path_mtu is no IBV_MTU value"};
  if (mtu > port.mtu) {
    throw ErrnoError{EINVAL, fmt::format("path_mtu {} is above the port's active MTU of {}", mtu, port.mtu)};
  }
}

void check_at_most(std::string_view name, std::uint64_t value, std::uint64_t most) {
  if (value > most) throw ErrnoError{EINVAL, fmt::format("{} is {}, and at most {}", name, value, most)};
}

}  // namespace

AttributeMask required_attributes(QpType type, QpState from, QpState to) {
  return AttributeMask{kState} | rule_for(type, from, to).value_or(TransitionRule{}).required;
}

abi::QpAttributes apply_attributes(abi::QpType type, const abi::QpAttributes& current, AttributeMask mask,
                                   const abi::QpAttributes& given) {
  using Attributes = abi::QpAttributes;
  Attributes next = current;
  const auto take = [&](abi::QpAttribute bit, auto Attributes::* field) {
    if (mask.has(bit)) next.*field = given.*field;
  };

  take(kState, &Attributes::state);
  check_transition(type, current.state, next.state, mask);
  if (mask.has(kCurrentState) && given.current_state != current.state) {
    throw ErrnoError{
        EINVAL, fmt::format("cur_qp_state is {}, but the QP is in {}", given.current_state, current.state)};
  }
  const bool changes_drained_qp =
      next.state == QpState::kSendQueueDrained && !mask.without({kState, kRateLimit}).empty();
  if (current.is_draining != 0 && changes_drained_qp)
    throw ErrnoError{EBUSY, "the send queue has not drained yet"};

  take(kDrainedNotify, &Attributes::notifies_when_drained);
  take(kPort, &Attributes::port);
  take(kAccess, &Attributes::access);
  take(kQkey, &Attributes::qkey);
  take(kPath, &Attributes::path);
  take(kPathMtu, &Attributes::path_mtu);
  take(kAlternatePath, &Attributes::alternate);
  take(kMigrationState, &Attributes::migration_state);
  take(kRateLimit, &Attributes::rate_limit);
  take(kReceivePsn, &Attributes::receive_psn);
  take(kSendPsn, &Attributes::send_psn);
  take(kRemoteQpn, &Attributes::remote_qpn);
  take(kPkeyIndex, &Attributes::pkey_index);
  take(kTimeout, &Attributes::timeout);
  take(kMinRnrTimer, &Attributes::min_rnr_timer);
  take(kRetryCount, &Attributes::retry_count);
  take(kRnrRetry, &Attributes::rnr_retry);
  take(kInitiatorDepth, &Attributes::initiator_depth);
  take(kResponderResources, &Attributes::responder_resources);
  return next;
}

void check_attribute_values(AttributeMask mask, const abi::QpAttributes& next, const QpPath& current_path,
                            const abi::Limits& limits) {
  const LocalPorts ports = current_path.ports();
  const LocalPort& port = mask.has(kPort) ? find_port(ports, next.port, "port_num") : current_path.port();
  if (mask.has(kPathMtu) || (mask.has(kPort) && next.path_mtu != 0)) check_path_mtu(next.path_mtu, port);
  if (mask.has(kAlternatePath))
    check_path_mtu(next.path_mtu, find_port(ports, next.alternate.vector.port, "alt_port_num"));

  constexpr unsigned kLastExponent = 31;
  constexpr unsigned kMostRetries = 7;
  const std::size_t last_pkey = current_path.port().pkeys.size() - 1;
  if (next.alternate.names_two_ports != 0)
    throw ErrnoError{EINVAL, "alt_port_num and alt_ah_attr.port_num differ"};
  check_at_most("dest_qp_num", next.remote_qpn, wire::kMask24);
  check_at_most("pkey_index", next.pkey_index, last_pkey);
  check_at_most("alt_pkey_index", next.alternate.pkey_index, last_pkey);
  check_at_most("timeout", next.timeout, kLastExponent);
  check_at_most("alt_timeout", next.alternate.timeout, kLastExponent);
  check_at_most("min_rnr_timer", next.min_rnr_timer, kLastExponent);
  check_at_most("retry_cnt", next.retry_count, kMostRetries);
  check_at_most("rnr_retry", next.rnr_retry, kMostRetries);
  check_at_most("max_rd_atomic", next.initiator_depth, limits.max_qp_init_rd_atom);
  check_at_most("max_dest_rd_atomic", next.responder_resources, limits.max_qp_rd_atom);
  check_at_most("rate_limit", next.rate_limit.kbps, abi::kMostRateLimit);
  check_at_most("path_mig_state", static_cast<unsigned>(next.migration_state),
                static_cast<unsigned>(abi::MigrationState::kArmed));
  if (next.migration_state != abi::MigrationState::kMigrated && !next.alternate.is_loaded())
    throw ErrnoError{EINVAL, fmt::format("path_mig_state {} needs an alternate path, from IBV_QP_ALT_PATH",
                                         next.migration_state)};
}

}  // namespace rocemu::transport
