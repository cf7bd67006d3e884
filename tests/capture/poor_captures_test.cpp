// What a capture lacks or adds is never blamed on the peers.
#include <random>

#include "tests/capture/capture_script.hpp"

namespace rocemu::test {
namespace {

/// Spoils each capture at each of its first frames in turn.
void spoil_each(const std::function<void(Recording&, Recording::iterator)>& spoil) {
  constexpr std::ptrdiff_t kMaxPlaces = 30;
  for (const std::string& name : soft_roce_names()) {
    const Recording sound = soft_roce(name);
    for (std::ptrdiff_t index = 0; index < std::min(std::ssize(sound), kMaxPlaces); ++index) {
      Recording spoiled = sound;
      spoil(spoiled, spoiled.begin() + index);
      const Replayed replayed{spoiled};
      INFO(name << " at frame " << index + 1 << '\n' << replayed.text());
      CHECK(replayed.violations().empty());
    }
  }
}

/// The messages and bytes of each flow.
std::vector<std::string> work_in(const Replayed& replayed) {
  std::vector<std::string> work;
  for (const analysis::ConnectionSummary& connection : replayed.connections) {
    for (const analysis::Flow* flow : connection.directions())
      work.push_back(
          fmt::format("{} {} {}", flow->sender, fmt::join(flow->stats.messages, ","), flow->stats.bytes));
  }
  return work;
}

TEST_CASE("A capture may start or end anywhere") {
  spoil_each(
      [](Recording& recording, Recording::iterator place) { recording.erase(recording.begin(), place); });
  spoil_each(
      [](Recording& recording, Recording::iterator place) { recording.erase(place, recording.end()); });

  Recording late = soft_roce("rc-ackreq-cadence");
  late.erase(late.begin(), late.begin() + 5);
  CHECK(Replayed{late}.frames_of(Kind::kMidMessage) == Frames{1});
}

TEST_CASE("A capture may miss any frame, damage it, or record it late") {
  spoil_each([](Recording& recording, Recording::iterator place) { recording.erase(place); });
  spoil_each(
      [](Recording& /*recording*/, Recording::iterator place) { place->bytes.back() ^= std::byte{1}; });
  spoil_each([](Recording& recording, Recording::iterator place) {
    if (place + 1 != recording.end()) std::swap(place->bytes, (place + 1)->bytes);
  });

  Recording holed = soft_roce("rc-ackreq-cadence");
  holed.erase(holed.begin() + 5);
  CHECK(Replayed{holed}.frames_of(Kind::kCaptureGap) == Frames{6});
}

TEST_CASE("Doubled frames are named, and change no figure") {
  const std::string name = GENERATE(from_range(soft_roce_names()));
  const Recording sound = soft_roce(name);
  Recording doubled;
  for (const RecordedFrame& frame : sound) {
    doubled.push_back(frame);
    doubled.push_back({frame.time + std::chrono::microseconds{1}, frame.bytes});
  }
  const Replayed once{sound};
  const Replayed twice{doubled};
  INFO(name << '\n' << twice.text());
  CHECK(twice.analyser.totals().duplicates.count == once.analyser.totals().rdma_packets);
  CHECK(twice.frames_of(Kind::kDoubled).size() == 1);
  CHECK(twice.frames_of(Severity::kEvent).size() == once.frames_of(Severity::kEvent).size());
  CHECK(twice.violations().empty());
  CHECK(work_in(twice) == work_in(once));
}

TEST_CASE("Any snap length is named, and one that keeps the headers changes no figure") {
  constexpr std::size_t kAllHeaders = 14 + 40 + 8 + 12 + 28;
  const std::string name = GENERATE(from_range(soft_roce_names()));
  const Recording sound = soft_roce(name);
  for (const std::size_t length : {44U, 54U, 58U, 60U, 64U, 68U, 80U, 96U, 128U}) {
    Recording cut = sound;
    bool is_cut = false;
    for (RecordedFrame& frame : cut) {
      is_cut |= frame.packet() && frame.bytes.size() > length;
      frame.bytes.resize(std::min(frame.bytes.size(), length));
    }
    const Replayed replayed{cut};
    INFO(name << " cut to " << length << '\n' << replayed.text());
    CHECK(replayed.text(Severity::kDamage).empty());
    if (replayed.analyser.totals().rdma_packets > 0)
      CHECK(replayed.frames_of(Kind::kSnapLength).empty() != is_cut);
    if (length >= kAllHeaders) CHECK(work_in(replayed) == work_in(Replayed{sound}));
  }
}

TEST_CASE("One direction alone is named as such") {
  const std::string name =
      GENERATE("rc-pingpong", "rc-loss", "rc-read", "rc-rnr-nak", "cm-rping", "rc-atomics");
  const wire::IpAddress dropped = wire::IpAddress::parse(GENERATE("192.0.2.1", "192.0.2.2")).value();
  Recording recording = soft_roce(name);
  std::erase_if(recording, [&](const RecordedFrame& frame) {
    const std::optional<wire::Packet> packet = frame.packet();
    return packet && packet->route.source == dropped;
  });
  const Replayed replayed{recording};
  INFO(name << " without " << describe(dropped) << '\n' << replayed.text());
  CHECK(replayed.violations().empty());
  CHECK(replayed.frames_of(Kind::kOneDirection).size() == 1);
  CHECK(replayed.frames_of(Kind::kUnanswered).empty());
}

TEST_CASE("A bad ICRC is given with both values, and its packet counts as lost") {
  Recording recording = soft_roce("rc-write");
  recording.at(2).bytes.back() ^= std::byte{0xFF};
  const Replayed replayed{recording};
  const analysis::Finding& finding = replayed.analyser.findings().kept().at(0);
  CHECK(std::pair{finding.kind, finding.frame} == std::pair{Kind::kBadIcrc, 3UL});
  CHECK((std::stoul(finding.expected, nullptr, 16) ^ std::stoul(finding.seen, nullptr, 16)) == 0xFF);
  CHECK(replayed.analyser.totals().bad_icrcs == 1);
  CHECK(work_in(Replayed{recording, {}, {.trusts_bad_icrcs = true}}) ==
        work_in(Replayed{soft_roce("rc-write")}));
}

TEST_CASE("Headers of pure nonsense are survived, and every frame is accounted for") {
  constexpr std::size_t kHeaderBytes = 90;
  std::mt19937 random{GENERATE(range(0U, 8U))};
  for (const std::string& name : soft_roce_names()) {
    Recording recording = soft_roce(name);
    for (RecordedFrame& frame : recording) {
      while (random() % 3 == 0)
        frame.bytes[random() % std::min(frame.bytes.size(), kHeaderBytes)] = static_cast<std::byte>(random());
      if (random() % 8 == 0) frame.time = Time{random() * 1'000'000'000L / 2};
    }
    const Replayed replayed{recording, {.has_passive_memory = true}, {.trusts_bad_icrcs = true}};
    const analysis::Totals& totals = replayed.analyser.totals();
    INFO(name);
    CHECK(totals.frames == recording.size());
    CHECK(replayed.checked() <= totals.reliable_packets);
    for (const analysis::Finding& finding : replayed.analyser.findings().kept())
      CHECK((finding.frame >= 1 && finding.frame <= totals.frames));
  }
}

}  // namespace
}  // namespace rocemu::test
