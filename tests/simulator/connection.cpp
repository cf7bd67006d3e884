#include "tests/simulator/connection.hpp"

namespace rocemu::test {

Connection::Connection(abi::QpType type, const Place& first, const Place& second, SeededRandom& rng)
    : rng_{rng},
      ends_{Endpoint{first.host, first.station, type, first.memory},
            Endpoint{second.host, second.station, type, second.memory}} {
  const std::uint32_t mtu = rng.one_of({256U, 256U, 512U, 1024U, 2048U, 4096U});
  connect(mtu);
  for (std::size_t side = 0; side < 2; ++side) {
    const FlowSetup setup{.from = ends_[side], .to = ends_[1 - side], .mtu = mtu, .ipv6 = ipv6_, .rng = rng};
    flows_[side] = is_reliable(type) ? make_reliable_flow(setup) : make_unreliable_flow(setup);
  }
}

void Connection::connect(std::uint32_t mtu) {
  const auto draw_psn = [&] {
    return rng_.percent(50) ? wire::kMask24 - rng_.between(0, 300) : rng_.between(0, wire::kMask24);
  };
  const auto draw_depth = [&] { return rng_.one_of<std::uint8_t>({1, 2, 3, 16}); };
  const std::array psns{draw_psn(), draw_psn()};
  const std::array depths{draw_depth(), draw_depth()};
  for (std::size_t side = 0; side < 2; ++side) {
    const Endpoint& peer = ends_[1 - side];
    const Endpoint& end = ends_[side];
    abi::QpAttributes attributes{.state = abi::QpState::kReadyToSend,
                                 .access = Host::kAllAccess,
                                 .qkey = kSimulatedQkey,
                                 .path = Host::path_to(peer.station, ipv6_),
                                 .path_mtu = mtu,
                                 .remote_qpn = raw(peer.receiver.qpn),
                                 .receive_psn = psns[1 - side],
                                 .send_psn = psns[side],
                                 .timeout = rng_.one_of<std::uint8_t>({9, 10, 12}),
                                 .retry_count = 7,
                                 .rnr_retry = 7,
                                 .min_rnr_timer = rng_.one_of<std::uint8_t>({5, 10, 14}),
                                 .initiator_depth = depths[side],
                                 .responder_resources = depths[1 - side]};
    end.host.bring_up(end.qp, attributes);
    attributes.remote_qpn = raw(peer.qp.qpn);
    if (end.is_xrc()) end.host.bring_up(end.receiver, attributes);
    if (rng_.percent(15))
      end.host.modify(end.qp, {abi::QpAttribute::kRateLimit},
                      {.rate_limit = {.kbps = 2'000'000, .burst_bytes = rng_.one_of({1U, 20'000U})}});
  }
}

void Connection::act(bool healed) {
  for (const auto& flow : flows_) flow->act(healed);
  if (pauses_) pause_or_resume(ends_.at(rng_.between(0, 1)), healed);
}

void Connection::pause_or_resume(const Endpoint& end, bool healed) {
  using enum abi::QpState;
  const abi::QpState state = end.host.state_of(end.qp);
  if (state == kSendQueueDrained && rng_.percent(30)) end.host.move_to(end.qp, kReadyToSend);
  if (state == kReadyToSend && !healed && rng_.percent(20)) end.host.move_to(end.qp, kSendQueueDrained);
}

void Connection::arm_alternate_path() {
  for (std::size_t side = 0; side < 2; ++side) {
    const abi::QpAttributes armed{
        .alternate = {.vector = Host::path_to(ends_[1 - side].station, ipv6_, 2), .timeout = 10},
        .migration_state = abi::MigrationState::kArmed};
    const Endpoint& end = ends_[side];
    for (const Qp& qp : {end.qp, end.receiver})
      end.host.modify(qp, {abi::QpAttribute::kAlternatePath, abi::QpAttribute::kMigrationState}, armed);
  }
}

void Connection::ask_to_migrate() {
  const Endpoint& end = ends_.at(rng_.between(0, 1));
  const Qp& qp = rng_.percent(50) ? end.qp : end.receiver;
  if (end.host.state_of(qp) == abi::QpState::kReadyToSend)
    end.host.modify(qp, {abi::QpAttribute::kMigrationState}, {});
}

void Connection::poll() {
  for (std::size_t side = 0; side < 2; ++side) {
    while (const std::optional<abi::Cqe> completion = ends_[side].cq.poll()) {
      if (completion->status != abi::WcStatus::kSuccess) judge_error(side, completion->status);
      if (completion->is_receive()) {
        flows_[1 - side]->on_receive_completion(*completion);
      } else {
        flows_[side]->on_send_completion(*completion);
      }
    }
  }
}

void Connection::judge_error(std::size_t side, abi::WcStatus status) const {
  using enum abi::WcStatus;
  insist(ends_[side].has_failed(), "an error completion comes with the error state");
  if (status == kFlushed) return;
  if (status == kRetryExceeded) {
    insist(ends_[1 - side].has_failed(), "retries only run out when the peer has failed");
    return;
  }
  const bool is_about_memory = status == kLocalProtectionError || status == kLocalAccessError ||
                               status == kRemoteAccessError || status == kRemoteOperationError ||
                               status == kBindError;
  insist(has_broken_memory_ && is_about_memory, "no other error comes of a bad link");
}

void Connection::break_memory() {
  has_broken_memory_ = true;
  Endpoint& victim = ends_.at(rng_.between(0, 1));
  if (rng_.percent(30)) {
    victim.destroy_keys();
    victim.host.memory.forbidden = victim.memory;
  } else {
    const auto used = static_cast<std::uint32_t>(victim.next_free - victim.memory.address);
    victim.host.memory.unreachable = {victim.memory.address + rng_.between(0, rng_.percent(50) ? 2000 : used),
                                      rng_.between(1, 4096)};
  }
}

void Connection::settle(std::span<std::vector<std::byte>> expected_memory) {
  insist(!has_failed() || has_broken_memory_, "a bad link alone fails no connection");
  for (const Endpoint& end : ends_) {
    for (const Qp& qp : {end.qp, end.receiver}) end.host.move_to(qp, abi::QpState::kError);
  }
  poll();
  for (std::size_t side = 0; side < 2; ++side) {
    flows_[side]->settle(expected_memory[ends_[side].station], expected_memory[ends_[1 - side].station]);
  }
}

}  // namespace rocemu::test
