#include "emulator/conformance/live/own_port.hpp"

#include <poll.h>

#include <thread>

#include "emulator/daemon/engine/simulator_port.hpp"
#include "emulator/os/random.hpp"
#include "wire/format.hpp"

namespace rocemu::conformance {
namespace {

/// Some links cannot wake a sleeper, and the cases need no more speed than this.
constexpr Time kPollInterval = std::chrono::microseconds{100};
/// A NIC takes seconds to negotiate its link.
constexpr Time kLongestLinkDown = std::chrono::seconds{10};

}  // namespace

OwnPort::OwnPort(std::unique_ptr<daemon::PortProvider> provider, Settings settings)
    : settings_{std::move(settings)},
      devices_{{}, std::move(provider), poller_, capture_, os::random_word},
      simulator_{devices_.simulator()},
      port_{devices_.adapters().front().device.port()},
      link_{dynamic_cast<netdev::WirePort&>(devices_.adapters().front().ports.front().link)} {
  capture_.follow(simulator_);
  if (settings_.capture) capture_.start(*settings_.capture);
  await_link();
  if (port_.has_address(settings_.peer))
    throw std::runtime_error{fmt::format("the peer's address {} is the port's own", settings_.peer)};
  // Of several addresses, the peer most likely has a route to the one that is nearest to its own.
  const auto nearness = [&](const wire::IpAddress& own) {
    return own != wire::IpAddress{} && own.is_v4() == settings_.peer.is_v4()
               ? 1 + own.common_bits(settings_.peer)
               : 0;
  };
  const auto source = std::ranges::max_element(port_.gids, {}, nearness);
  if (source == port_.gids.end() || nearness(*source) == 0)
    throw std::runtime_error{
        fmt::format("the port has no address from which to reach {}: give it one with --ip", settings_.peer)};
  route_ = {.source_mac = port_.mac, .vlan = port_.vlan, .source = *source, .destination = settings_.peer};
  if (simulator_ != nullptr) await_step();
}

void OwnPort::await_link() {
  for (const Time deadline = now() + kLongestLinkDown; !port_.is_up; collect()) {
    if (now() > deadline) throw std::runtime_error{"the port's link is down"};
    pass_time(deadline);
  }
}

Time OwnPort::now() const {
  return simulator_ != nullptr ? simulator_->now() : std::chrono::steady_clock::now().time_since_epoch();
}

bool OwnPort::reaches_peer() {
  const netdev::Neighbours::Answer answer =
      settings_.peer_mac ? netdev::Neighbours::Answer{wire::Reachability::kReachable, *settings_.peer_mac}
                         : link_.find_next_hop(route_.destination, route_.source);
  route_.destination_mac = answer.mac;
  return answer.reach == wire::Reachability::kReachable && port_.is_up;
}

// A frame that finds no room for long is lost, as on a wire, and its case then fails.
void OwnPort::send(Bytes frame) {
  constexpr int kMostTries = 10'000;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const std::span<MutableBytes> buffers = link_.transmit_buffers();
    if (!buffers.empty()) {
      if (frame.size() > buffers.front().size()) return;
      buffers.front() = buffers.front().first(frame.size());
      copy_bytes(frame, buffers.front());
      return link_.transmit(buffers.first(1));
    }
    pass_time(now() + kPollInterval);
    collect();
  }
}

void OwnPort::collect() {
  // The poller of a simulator's port runs only while the simulator has its turn.
  if (simulator_ == nullptr) poller_.poll();
  link_.tick(now());
  for (const Bytes frame : link_.receive()) keep(frame);
}

void OwnPort::pass_time(Time deadline) {
  if (simulator_ == nullptr) return std::this_thread::sleep_for(std::min(deadline - now(), kPollInterval));
  simulator_->end_step(std::min(deadline, std::max(link_.next_deadline(), now() + Time{1})));
  await_step();
}

void OwnPort::await_step() {
  while (!simulator_->is_stepping()) {
    if (simulator_->has_ended()) throw std::runtime_error{"the simulation has ended before the last case"};
    check_interruption();
    // The signal may go to another thread, so the wait has a limit.
    pollfd ready{.fd = poller_.descriptor().get(), .events = POLLIN};
    poll(&ready, 1, 100);
    poller_.poll();
  }
}

void OwnPort::reset_simulated_design() {
  simulator_->request_reset();
  pass_time(now());
}

}  // namespace rocemu::conformance
