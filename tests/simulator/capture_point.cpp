#include "tests/simulator/capture_point.hpp"

#include <algorithm>
#include <cstdlib>

#include "emulator/capture/pcap/pcap_file.hpp"

namespace rocemu::test {
namespace {

void save_if_asked(const Recording& recording, std::string_view name) {
  if (const char* folder = std::getenv("ROCEMU_SIMULATOR_CAPTURES")) {
    capture::PcapFile file{std::filesystem::path{folder} / name};
    for (const RecordedFrame& frame : recording) file.append(frame.bytes, frame.time);
    file.flush();
  }
}

/// A capture can miss just the frame that would have cleared a peer. The finding must then say so.
void insist_on_no_blame(const Replayed& replayed, std::string_view form, bool misses_frames) {
  for (const analysis::Finding& finding : replayed.analyser.findings().kept()) {
    if (finding.severity() != analysis::Severity::kViolation ||
        (misses_frames && finding.needs_complete_capture))
      continue;
    throw std::logic_error{
        fmt::format("the {} capture replays with no divergence\n{}: {}", form, finding.kind, finding.text())};
  }
}

}  // namespace

CapturePoint::CapturePoint(std::uint64_t seed)
    : rng_{~seed}, sees_departures_{rng_.percent(50), rng_.percent(50)} {}

void CapturePoint::note(Bytes frame, bool is_seen, Time now) {
  if (is_seen) recording_.push_back({now, {frame.begin(), frame.end()}});
}

bool CapturePoint::has_same_frames_as(const CapturePoint& other) const {
  return std::ranges::equal(recording_, other.recording_,
                            [](const RecordedFrame& one, const RecordedFrame& twin) {
                              return one.time == twin.time && one.bytes == twin.bytes;
                            });
}

void CapturePoint::replay(std::string_view name, Totals& totals) {
  save_if_asked(recording_, fmt::format("{}-whole.pcap", name));
  const Replayed whole{recording_, {.has_passive_memory = true}};
  insist_on_no_blame(whole, "whole", /*misses_frames=*/false);
  totals.captured_packets += whole.analyser.totals().reliable_packets;
  totals.replayed_packets += whole.checked();
  totals.compared_bytes += whole.replayer.coverage().compared_bytes;

  const std::uint32_t missed_percent = rng_.one_of({0U, 0U, 2U, 20U});
  const std::uint32_t first =
      rng_.percent(50) ? rng_.between(0, static_cast<std::uint32_t>(recording_.size())) : 0;
  const Recording poor = spoiled(first, missed_percent);
  save_if_asked(poor, fmt::format("{}-spoiled.pcap", name));
  insist_on_no_blame(Replayed{poor}, "spoiled", first > 0 || missed_percent > 0);
}

Recording CapturePoint::spoiled(std::uint32_t first, std::uint32_t missed_percent) {
  const auto size = static_cast<std::uint32_t>(recording_.size());
  const std::uint32_t end = rng_.percent(30) ? rng_.between(first, size) : size;
  const std::uint32_t snap_length = rng_.one_of({9000U, 9000U, 9000U, rng_.between(54, 130)});
  const bool is_doubled = rng_.percent(20);
  Recording result;
  for (RecordedFrame frame : std::span{recording_}.subspan(first, end - first)) {
    if (rng_.percent(missed_percent)) continue;
    // Without its ICRC, a frame that the link has corrupted could not be told from its sender's work.
    const std::optional<wire::Packet> packet = frame.packet();
    if (packet && packet->has_good_icrc())
      frame.bytes.resize(std::min<std::size_t>(frame.bytes.size(), snap_length));
    result.insert(result.end(), is_doubled ? 2 : 1, frame);
  }
  return result;
}

}  // namespace rocemu::test
