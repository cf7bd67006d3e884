// A link that receives the frames which a test gives it, and keeps the frames that it sends.
#pragma once

#include <utility>

#include "emulator/daemon/netdev/link.hpp"
#include "wire/frame_draft.hpp"

namespace rocemu::netdev {

struct ScriptedLink final : Link {
  using Frame = std::vector<std::byte>;
  static constexpr wire::MacAddress kMac = wire::MacAddress::from_number(0x0200'0000'0001);

  std::span<const Bytes> receive() override {
    taken = std::exchange(inbound, {});
    views.assign(taken.begin(), taken.end());
    return views;
  }
  std::span<MutableBytes> transmit_buffers() override {
    buffer = storage;
    return {&buffer, 1};
  }
  void transmit(std::span<const MutableBytes> frames) override {
    if (!frames.front().empty()) sent.emplace_back(frames.front().begin(), frames.front().end());
  }
  RxNotification rx_notification() const override { return {.kind = notification}; }
  LinkState state() override { return now; }
  LinkLosses take_losses() override { return {}; }

  LinkState now{.mac = kMac, .mtu = 1500, .is_up = true};
  RxNotification::Kind notification = RxNotification::Kind::kOnArrival;
  std::vector<Frame> inbound, taken, sent;
  std::vector<Bytes> views;
  Frame storage = Frame(wire::kMaxFrameSize);
  MutableBytes buffer;
};

}  // namespace rocemu::netdev
