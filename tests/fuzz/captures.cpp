// Fuzzes capture files, through the analysis, the replay and every kind of report.
#include <sys/mman.h>

#include <sstream>

#include "emulator/capture/pcap/capture_reader.hpp"
#include "emulator/capture/report/html_page.hpp"
#include "emulator/capture/report/listing.hpp"
#include "emulator/os/unique_fd.hpp"
#include "tests/fuzz/input.hpp"

namespace rocemu::fuzz {
namespace {

// In the reader's buffer, the sanitizer would miss a read past the frame's end, or after its time.
void add_alone(capture::Record record, analysis::Analyser& analyser) {
  const std::vector<std::byte> copy{record.bytes.begin(), record.bytes.end()};
  record.bytes = copy;
  analyser.add(capture::Dissected{record});
}

}  // namespace

void captures(Bytes bytes) {
  const os::UniqueFd file{memfd_create("fuzz", MFD_CLOEXEC)};
  insist(std::cmp_equal(write(file.get(), bytes.data(), bytes.size()), bytes.size()),
         "cannot write the file");

  std::ostringstream out;
  report::JsonWriter json{out};
  analysis::Analyser analyser{{}};
  report::Trace trace;
  replay::Replayer replayer{{.has_passive_memory = true}, analyser.findings()};
  const auto subject =
      bytes.size() % 2 == 0 ? report::Listing::Subject::kPackets : report::Listing::Subject::kMessages;
  report::Listing listing{subject, analyser.totals(), out, bytes.size() % 4 < 2 ? &json : nullptr};
  analyser.add_observer(trace);
  analyser.add_observer(replayer);
  analyser.add_observer(listing);
  try {
    capture::CaptureReader reader{"/proc/self/fd/" + std::to_string(file.get())};
    while (const capture::Record* record = reader.next()) add_alone(*record, analyser);
    analyser.finish(reader.truncation_reason());
  } catch (const capture::UnreadableCapture&) {
    return;
  }
  const report::CaptureReport report{
      .file_name = "fuzz", .analyser = analyser, .coverage = replayer.coverage()};
  write_text(out, report, true);
  write_json(json, report);
  write_html(out, report, trace);
}

}  // namespace rocemu::fuzz
