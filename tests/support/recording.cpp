#include "tests/support/recording.hpp"

#include "emulator/capture/pcap/capture_reader.hpp"
#include "tests/support/frames.hpp"

namespace rocemu::test {

std::optional<wire::Packet> RecordedFrame::packet() const {
  wire::Packet parsed;
  return link != capture::LinkType::kEthernet || parse(bytes, parsed) ? std::nullopt : std::optional{parsed};
}

void RecordedFrame::alter(
    const std::function<void(wire::TransportHeaders&, std::vector<std::byte>&)>& change) {
  wire::Packet parsed = packet().value();
  std::vector<std::byte> payload{parsed.payload.begin(), parsed.payload.end()};
  change(parsed.headers, payload);
  bytes = test::build_frame(parsed.route, parsed.headers, payload);
}

Recording read_recording(const std::filesystem::path& file) {
  Recording recording;
  capture::CaptureReader reader{file};
  while (const capture::Record* record = reader.next())
    recording.push_back({record->time, {record->bytes.begin(), record->bytes.end()}, record->link});
  return recording;
}

Replayed::Replayed(const Recording& recording, const replay::ReplaySettings& settings,
                   const analysis::AnalysisOptions& options)
    : analyser{options}, replayer{settings, analyser.findings()} {
  analyser.add_observer(replayer);
  std::uint64_t number = 0;
  for (const RecordedFrame& frame : recording)
    analyser.add(capture::Dissected{
        {.number = ++number, .time = frame.time, .link = frame.link, .bytes = frame.bytes}});
  analyser.finish();
  connections = analysis::ConnectionList{analyser}.all();
}

std::vector<std::uint64_t> Replayed::frames_of(analysis::Kind kind) const {
  std::vector<std::uint64_t> frames;
  for (const analysis::Finding& finding : analyser.findings().kept()) {
    if (finding.kind == kind) frames.push_back(finding.frame);
  }
  return frames;
}

std::vector<std::uint64_t> Replayed::frames_of(analysis::Severity severity) const {
  std::vector<std::uint64_t> frames;
  for (const analysis::Finding& finding : analyser.findings().kept()) {
    if (finding.severity() == severity) frames.push_back(finding.frame);
  }
  return frames;
}

std::string Replayed::text(analysis::Severity down_to) const {
  std::string lines;
  for (const analysis::Finding& finding : analyser.findings().kept()) {
    if (finding.severity() <= down_to) lines += fmt::format("{}: {}\n", finding.kind, finding.text());
  }
  return lines;
}

}  // namespace rocemu::test
