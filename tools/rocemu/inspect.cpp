// `rocemu inspect` and `rocemu replay`: reads a capture through the analysis and its observers, and reports.
#include <fstream>

#include "emulator/capture/live/live_sender.hpp"
#include "emulator/capture/pcap/batch_reader.hpp"
#include "emulator/capture/pcap/pcap_file.hpp"
#include "emulator/capture/replay/message_files.hpp"
#include "emulator/capture/report/figures.hpp"
#include "emulator/capture/report/html_page.hpp"
#include "emulator/capture/report/listing.hpp"
#include "emulator/os/log.hpp"
#include "tools/rocemu/commands.hpp"
#include "tools/rocemu/private_daemon.hpp"
#include "tools/rocemu/progress.hpp"

namespace rocemu::command {
namespace {

class Inspection {
 public:
  explicit Inspection(const InspectCommand& options)
      : options_{options},
        name_{options.file == "-" ? "standard input" : options.file},
        reader_{naming_the_file([&] { return capture::CaptureReader{options.file}; })},
        analyser_{options.scope} {
    if (!options.html) return;
    page_.open(*options.html);
    if (!page_) os::throw_errno("cannot write " + *options.html);
    analyser_.add_observer(trace_.emplace());
  }

  analysis::Analyser& analyser() { return analyser_; }

  report::CaptureReport read() {
    using Subject = report::Listing::Subject;
    if (options_.lists_packets || options_.lists_messages) {
      analyser_.add_observer(listing_.emplace(options_.lists_packets ? Subject::kPackets : Subject::kMessages,
                                              analyser_.totals(), std::cout,
                                              options_.json ? &json_ : nullptr));
    }
    naming_the_file([&] {
      Progress progress{listing_.has_value()};
      capture::BatchReader batches{reader_, analyser_.needs_payload()};
      for (auto frames = batches.next(); !frames.empty(); frames = batches.next()) {
        for (const capture::Dissected& frame : frames) analyser_.add(frame);
        progress.update(frames.back().packet.frame, batches.fraction_read());
      }
      analyser_.finish(reader_.truncation_reason());
    });
    if (!reader_.truncation_reason().empty()) {
      os::log(os::LogLevel::kWarn,
              fmt::format("{}: {}, so the results end with frame {}", report::printable(name_),
                          reader_.truncation_reason(), analyser_.totals().frames));
    }
    return {.file_name = name_, .analyser = analyser_};
  }

  /// Gives the exit status.
  int present(const report::CaptureReport& report) {
    if (options_.json) {
      write_json(json_, report);
    } else {
      write_text(std::cout << (listing_ ? "\n" : ""), report, options_.is_complete);
    }
    if (!std::cout.flush()) os::throw_errno("cannot write the output");
    if (trace_) {
      write_html(page_, report, *trace_);
      if (!page_.flush()) os::throw_errno("cannot write " + options_.html.value_or(""));
    }
    const analysis::Findings& findings = report.findings();
    const bool has_fault =
        findings.count(analysis::Severity::kViolation) + findings.count(analysis::Severity::kDamage) > 0;
    return has_fault || (report.live && !report.live->failure.empty()) ? kExitFinding : 0;
  }

 private:
  template <typename Work>
  std::invoke_result_t<Work> naming_the_file(Work work) const {
    try {
      return work();
    } catch (const capture::UnreadableCapture& error) {
      throw std::runtime_error{fmt::format("{}: {}", report::printable(name_), error.what())};
    }
  }

  const InspectCommand& options_;
  std::string name_;
  capture::CaptureReader reader_;
  analysis::Analyser analyser_;
  report::JsonWriter json_{std::cout};
  std::optional<report::Listing> listing_;
  std::ofstream page_;
  std::optional<report::Trace> trace_;
};

int replay_live(const ReplayCommand& replay, const LiveOptions& options) {
  Inspection inspection{replay.inspect};
  const os::UniqueFd no_interruptions;
  std::optional<PrivateDaemon> daemon;
  if (!options.socket && !daemon.emplace(options.device_options, no_interruptions).wait_until_ready())
    throw std::runtime_error{"nothing was sent, as no daemon could start"};
  live::LiveSender sender{daemon ? daemon->socket() : options.socket.value_or(""), options.target,
                          replay.inspect.scope.qp};
  inspection.analyser().add_observer(sender);
  report::CaptureReport report = inspection.read();
  report.live = sender.finish();
  return inspection.present(report);
}

}  // namespace

int execute(const InspectCommand& inspect) {
  Inspection inspection{inspect};
  return inspection.present(inspection.read());
}

int execute(const ReplayCommand& replay) {
  if (replay.live) return replay_live(replay, *replay.live);
  Inspection inspection{replay.inspect};
  std::optional<replay::MessageFiles> messages;
  if (replay.messages_folder) inspection.analyser().add_observer(messages.emplace(*replay.messages_folder));

  replay::ReplaySettings settings{.has_passive_memory = replay.has_passive_memory};
  settings.memory_bytes = replay.memory_bytes.value_or(settings.memory_bytes);
  std::optional<capture::PcapFile> frames;
  if (replay.frames_file)
    settings.on_frame = std::bind_front(&capture::PcapFile::append, &frames.emplace(*replay.frames_file));
  replay::Replayer replayer{std::move(settings), inspection.analyser().findings()};
  inspection.analyser().add_observer(replayer);

  report::CaptureReport report = inspection.read();
  if (frames) frames->flush();
  report.coverage = replayer.coverage();
  return inspection.present(report);
}

}  // namespace rocemu::command
