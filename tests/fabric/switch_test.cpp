// The built-in switch: where it forwards frames, and what its queues and its mirror do with them.
#include "emulator/fabric/switch.hpp"

#include <algorithm>
#include <vector>

#include "tests/support/frames.hpp"
#include "tests/support/test.hpp"
#include "wire/congestion.hpp"

namespace rocemu::test {
namespace {

using Admission = fabric::EgressQueue::Admission;

struct RecordingMirror final : fabric::Mirror {
  bool is_recording() const override { return true; }
  bool is_behind() const override { return false; }
  void record(Bytes frame) const override {
    wire::Packet packet;
    REQUIRE_FALSE(parse(frame, packet));
    marks.push_back(is_marked_congested(packet.route));
  }

  /// For each frame, whether it was marked.
  mutable std::vector<bool> marks;
};

fabric::FrameCopy frame_to(const fabric::SwitchPlan& plan, const wire::MacAddress& destination) {
  return build_frame({.destination_mac = destination,
                      .source = plan.ports()[0].ips.front(),
                      .destination = plan.ports()[1].ips.front(),
                      .traffic_class = wire::kEcnCapable},
                     {.bth = {.opcode = {wire::Service::kRc, wire::Operation::kSendOnly}}},
                     std::vector<std::byte>(1000));
}

TEST_CASE("The switch forwards by MAC address, floods multicast, and mirrors each frame once") {
  const fabric::SwitchPlan plan{3};
  const RecordingMirror mirror;
  const bool has_rate = GENERATE(false, true);
  fabric::Switch network{plan, has_rate ? std::optional{fabric::SwitchSettings{.rate = 1e9}} : std::nullopt,
                         &mirror};
  const std::vector frames{frame_to(plan, plan.ports()[2].mac), frame_to(plan, plan.ports()[2].mac),
                           frame_to(plan, wire::MacAddress::from_number(0x0100'5E00'0001)),
                           frame_to(plan, wire::MacAddress::from_number(0x0200'0000'0099))};
  const std::vector<Bytes> views(frames.begin(), frames.end());

  std::vector<std::vector<std::size_t>> delivered(3);
  network.forward(1, views, [&](const fabric::Switch::Delivery& delivery) {
    for (std::size_t index = delivery.first; index < delivery.first + delivery.count; ++index) {
      delivered.at(delivery.port).push_back(index);
      if (has_rate) network.port(delivery.port).queue()->enqueue(views[index], {});
    }
  });
  // The frame for an unknown address returns to its sender.
  CHECK(delivered == std::vector<std::vector<std::size_t>>{{2}, {2, 3}, {0, 1, 2}});
  CHECK(network.port(2).frames_forwarded() == 3);
  CHECK(mirror.marks.size() == frames.size());
}

TEST_CASE("A finite switch queue marks as it fills, then drops, and the mirror sees the marks") {
  const fabric::SwitchPlan plan{2};
  const RecordingMirror mirror;
  fabric::EgressQueue queue{
      plan, {.rate = 1e6, .queue_bytes = 4500, .marks_from = 1500, .marks_all_from = 1500}, &mirror};
  const fabric::FrameCopy frame = frame_to(plan, plan.ports()[1].mac);
  std::vector<Admission> admissions(5);
  std::ranges::generate(admissions, [&] { return queue.enqueue(frame, {}); });
  using enum Admission;
  CHECK(admissions == std::vector{kQueued, kQueued, kMarked, kMarked, kDropped});
  CHECK(mirror.marks == std::vector{false, false, true, true, false});
  CHECK((queue.size() == 4 && !queue.pushes_back({})));
}

}  // namespace
}  // namespace rocemu::test
