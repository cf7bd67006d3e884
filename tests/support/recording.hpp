// A capture in memory, to be altered and then replayed.
#pragma once

#include <filesystem>
#include <functional>

#include "emulator/capture/analysis/connections.hpp"
#include "emulator/capture/replay/replayer.hpp"

namespace rocemu::test {

struct RecordedFrame {
  Time time{};
  std::vector<std::byte> bytes;
  capture::LinkType link = capture::LinkType::kEthernet;

  /// Nothing unless it is a RoCEv2 packet.
  std::optional<wire::Packet> packet() const;
  /// Builds it anew, with a good ICRC.
  void alter(const std::function<void(wire::TransportHeaders&, std::vector<std::byte>& payload)>& change);
};

using Recording = std::vector<RecordedFrame>;

Recording read_recording(const std::filesystem::path& file);

/// A finished replay.
class Replayed {
 public:
  explicit Replayed(const Recording& recording, const replay::ReplaySettings& settings = {},
                    const analysis::AnalysisOptions& options = {});

  /// The frames of the findings of one kind, or of one severity.
  std::vector<std::uint64_t> frames_of(analysis::Kind kind) const;
  std::vector<std::uint64_t> frames_of(analysis::Severity severity) const;
  std::vector<std::uint64_t> violations() const { return frames_of(analysis::Severity::kViolation); }
  std::uint64_t checked() const { return replayer.coverage().requests + replayer.coverage().responses; }
  /// One line for each finding.
  std::string text(analysis::Severity down_to = analysis::Severity::kNote) const;

  analysis::Analyser analyser;
  replay::Replayer replayer;
  std::vector<analysis::ConnectionSummary> connections;
};

}  // namespace rocemu::test
