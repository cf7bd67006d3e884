// Captures from both ends of a link, merged by the times of two clocks that differ.
#include <random>

#include "tests/capture/capture_script.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;

/// The second capture has each frame `offset` later, and up to `jitter` more.
Recording merged(const Recording& recording, Time offset, Time jitter = {}) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): runs are to repeat.
  std::mt19937 random{1};
  Recording both = recording;
  Time last = -kNever;
  for (RecordedFrame frame : recording) {
    frame.time += offset + (jitter * static_cast<int>(random() % 100) / 100);
    frame.time = last = std::max(last, frame.time);
    both.push_back(frame);
  }
  std::ranges::stable_sort(both, {}, &RecordedFrame::time);
  return both;
}

void check_same_findings(const Recording& one_end, const Recording& both_ends) {
  const Replayed once{one_end};
  const Replayed twice{both_ends};
  INFO(twice.text());
  CHECK(twice.analyser.totals().duplicates.count == once.analyser.totals().rdma_packets);
  CHECK(twice.connections.size() == once.connections.size());
  for (std::size_t index = 0; index < analysis::kKindCount; ++index) {
    const auto kind = static_cast<Kind>(index);
    if (kind != Kind::kDoubled)
      CHECK(twice.analyser.findings().count(kind) == once.analyser.findings().count(kind));
  }
}

/// Every IP id is zero, as rocemu sends them. The request in the middle is lost and sent again after
/// `timeout`.
Recording unnumbered_sends(Time timeout) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): runs are to repeat.
  std::mt19937 random{1};
  Recording recording;
  CaptureScript script{recording};
  for (std::uint32_t psn = 0; psn < 60; ++psn) {
    script.wait(Time{random() % 200'000}).send(psn);
    if (psn == 30) script.wait(timeout).send(psn);
    script.ack(psn, psn + 1);
  }
  return recording;
}

TEST_CASE("A merged capture of soft-RoCE has the findings of one end, at any offset of the clocks") {
  const std::string name = GENERATE(from_range(soft_roce_names()));
  const Time offset = GENERATE(as<Time>{}, 30us, 5ms, -80ms, 3s, -1h);
  CAPTURE(name, offset.count());
  const Recording recording = soft_roce(name);
  check_same_findings(recording, merged(recording, offset));
  // IPv6 has no ids.
  if (name != "rc-ipv6") check_same_findings(recording, merged(recording, offset, 100us));
}

TEST_CASE("A merged capture keeps its retransmissions, even if they are identical to what they repeat") {
  const Time timeout = GENERATE(as<Time>{}, 2ms, 5ms, 67ms);
  const Time offset = GENERATE(as<Time>{}, 30us, 3ms, 5ms, -80ms, 3s);
  CAPTURE(timeout.count(), offset.count());
  const Recording recording = unnumbered_sends(timeout);
  REQUIRE(Replayed{recording}.frames_of(Kind::kRetransmission).size() == 1);
  check_same_findings(recording, merged(recording, offset));
  if (offset < 1s) check_same_findings(recording, merged(recording, offset, 20us));
}

TEST_CASE("A whole window that is sent again is not taken for a merged capture") {
  Recording recording;
  CaptureScript script{recording};
  for (int attempt = 0; attempt < 2; ++attempt) {
    script.wait(5ms);
    for (std::uint32_t psn = 0; psn < 100; ++psn) script.send(psn);
    script.ack(99, 100);
  }
  const Replayed replayed{recording};
  CHECK(replayed.frames_of(Kind::kRetransmission) == Frames{102});
  CHECK(replayed.frames_of(Kind::kDoubled).empty());
}

TEST_CASE("Once one of the two captures has ended, a repetition is a retransmission again") {
  Recording recording = merged(unnumbered_sends(2ms), 5ms);
  CaptureScript script{recording};
  for (std::uint32_t psn = 60; psn < 500; ++psn) script.send(psn).ack(psn, psn + 1);
  script.send(500).wait(5ms).send(500).ack(500, 501);
  CHECK(Replayed{recording}.frames_of(Kind::kRetransmission).back() == recording.size() - 1);
}

}  // namespace
}  // namespace rocemu::test
