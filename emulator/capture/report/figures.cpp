#include "emulator/capture/report/figures.hpp"

namespace rocemu::report {
namespace {

using analysis::counted;
using analysis::describe_duration;
using analysis::Flow;
using analysis::FlowStats;

/// Collects "3 this, 1 that", and leaves out what is zero.
class Counts {
 public:
  Counts& add(std::uint64_t count, std::string_view what) {
    if (count > 0) text_ += fmt::format("{}{} {}", text_.empty() ? "" : ", ", count, what);
    return *this;
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

std::string_view explain(analysis::PairingEvidence evidence) {
  switch (evidence) {
    using enum analysis::PairingEvidence;
    case kNone: break;
    case kCm: return "set up by the connection manager";
    case kPsns: return "paired by PSNs";
    case kQpNumbers: return "paired by QP numbers";
    case kOnlyChoice: return "paired as the only flows between these hosts";
    case kGuess: return "paired by a guess";
  }
  return "one direction";
}

std::string regions_of(const FlowStats& stats) {
  constexpr std::size_t kListed = 3;
  std::string text;
  std::size_t count = 0;
  for (const auto& [rkey, use] : stats.regions) {
    if (++count > kListed) break;
    text += fmt::format("{}rkey {:#010x} at {:#x}, {}{}{}{}", count > 1 ? "; " : "", rkey, use.first_address,
                        counted(use.last_address - use.first_address + 1, "byte"),
                        use.is_written ? ", written" : "", use.is_read ? ", read" : "",
                        use.has_atomics ? ", atomics" : "");
  }
  return text + (count > kListed ? "; and more" : "");
}

void add_requests(std::vector<Figure>& figures, const analysis::ConnectionSummary& connection,
                  const Flow& flow) {
  const FlowStats& stats = flow.stats;
  Counts messages;
  for (std::size_t family = 0; family < stats.messages.size(); ++family)
    messages.add(stats.messages.at(family), message_name(family));
  if (messages.add(stats.partial_messages, "seen in part").text().empty()) return;
  figures.push_back({"operations", messages.text()});

  const std::optional<double> goodput = connection.goodput_bits_per_second(flow);
  figures.push_back(
      {"data", counted(stats.bytes, "byte") + (goodput ? ", goodput " + with_prefix(*goodput, "b/s") : "")});
  const analysis::Durations& latency = stats.ack_latency;
  if (latency.count > 0) {
    figures.push_back(
        {"ACK latency", fmt::format("{} on average, from {} to {}", describe_duration(latency.mean()),
                                    describe_duration(latency.least), describe_duration(latency.most))});
  }
  figures.push_back({"regions", regions_of(stats)});
}

}  // namespace

std::string_view message_name(std::size_t family) {
  const auto kind = static_cast<wire::Family>(family);
  return kind == wire::Family::kReadRequest ? "read" : describe(kind);
}

std::string with_prefix(double value, std::string_view unit) {
  for (const std::string_view prefix : {"", "k", "M", "G"}) {
    if (value < 999.5) return fmt::format("{:.3g} {}{}", value, prefix, unit);
    value /= 1000;
  }
  return fmt::format("{:.3g} T{}", value, unit);
}

std::vector<std::string> summary_of(const CaptureReport& report) {
  const analysis::Totals& totals = report.totals();
  std::vector<std::string> lines{fmt::format("{} over {}, with {} in {}.", counted(totals.frames, "frame"),
                                             describe_duration(totals.last_time - totals.first_time),
                                             counted(totals.rdma_packets, "RDMA packet"),
                                             counted(report.connections.all().size(), "connection"))};
  if (totals.bad_icrcs > 1 && totals.bad_icrcs > totals.rdma_packets / 2)
    lines.emplace_back("Most ICRCs are bad. --trust-bad-icrc analyses such packets as if they were sound.");
  if (const auto& coverage = report.coverage) {
    const std::uint64_t checked = coverage->requests + coverage->responses;
    // Rounded down, so that 100% means all.
    lines.push_back(fmt::format(
        "Our state machines have checked {} of {}{}, and {} read against earlier writes{}.", checked,
        counted(totals.reliable_packets, "RC packet"),
        totals.reliable_packets == 0 ? "" : fmt::format(" ({}%)", 100 * checked / totals.reliable_packets),
        counted(coverage->compared_bytes, "byte"),
        coverage->forgotten_pages == 0 ? "" : ", which --memory-limit has held back"));
  }
  if (const auto& live = report.live) {
    lines.push_back(fmt::format("Sent {} from {} to {}, and got {} with {}.", counted(live->sent, "request"),
                                live->source, live->destination, counted(live->responses, "response"),
                                counted(live->naks, "NAK")));
    if (live->flow != nullptr)
      lines.push_back(fmt::format("They are those from {} to QP {} at {}.", live->flow->sender,
                                  live->flow->key.destination_qp, live->flow->receiver));
    if (live->padded > 0)
      lines.push_back(
          fmt::format("Zeros stood in for what was cut off {}.", counted(live->padded, "packet")));
    if (!live->failure.empty()) lines.push_back(live->failure);
  }
  return lines;
}

std::string verdict_of(const analysis::Findings& findings) {
  using enum analysis::Severity;
  const auto some = [&](analysis::Severity severity, std::string_view noun) {
    return findings.count(severity) == 0 ? fmt::format("no {}", noun)
                                         : counted(findings.count(severity), noun);
  };
  return fmt::format("{}, {}, {}, {}", some(kViolation, "violation"), some(kDamage, "damaged frame"),
                     some(kEvent, "event"), some(kNote, "note"));
}

FindingSelection select_findings(const analysis::Findings& findings, std::uint64_t max_of_one_kind) {
  FindingSelection selection;
  std::array<std::uint64_t, analysis::kKindCount> shown{};
  for (const analysis::Finding& finding : findings.kept()) {
    std::uint64_t& count = shown.at(static_cast<std::size_t>(finding.kind));
    if (count == max_of_one_kind) continue;
    ++count;
    selection.findings.push_back(&finding);
  }
  for (std::size_t index = 0; index < shown.size(); ++index) {
    const auto kind = static_cast<analysis::Kind>(index);
    if (findings.count(kind) > shown.at(index))
      selection.omissions.push_back(
          fmt::format("And {} more of the kind {}.", findings.count(kind) - shown.at(index), kind));
  }
  return selection;
}

std::string summary_of(const analysis::ConnectionSummary& connection) {
  const Flow& flow = connection.first();
  std::string text =
      fmt::format("{}, from frame {} for {}, {}", flow.encapsulation, connection.first_frame,
                  describe_duration(connection.last_time - connection.first_time), explain(flow.evidence));
  if (flow.session != nullptr) text += " for " + flow.session->service();
  if (flow.mtu().is_certain) text += fmt::format(", MTU {}", flow.mtu().bytes);
  return text;
}

std::vector<Figure> figures_of(const analysis::ConnectionSummary& connection, std::size_t direction) {
  const Flow& flow = *connection.flows.at(direction);
  const FlowStats& stats = flow.stats;
  Counts opcodes;
  for (std::size_t operation = 0; operation < stats.opcodes.size(); ++operation)
    opcodes.add(stats.opcodes.at(operation), describe(static_cast<wire::Operation>(operation)));
  std::vector<Figure> figures{{"packets", stats.packets.count == 0 ? "none" : opcodes.text()}};
  add_requests(figures, connection, flow);

  Counts retransmissions;
  constexpr std::array kCauses{"after a NAK", "after a timeout", "after an RNR NAK", "for no visible reason"};
  for (std::size_t cause = 0; cause < kCauses.size(); ++cause)
    retransmissions.add(stats.retransmissions.at(cause), kCauses.at(cause));
  figures.push_back({"gaps", stats.gaps == 0 ? "" : std::to_string(stats.gaps)});
  figures.push_back({"sent again", retransmissions.text()});
  figures.push_back({"NAKs sent", Counts{}
                                      .add(stats.sequence_naks, "sequence")
                                      .add(stats.rnr_naks, "RNR")
                                      .add(stats.fatal_naks, "fatal")
                                      .text()});
  figures.push_back({"congestion", Counts{}
                                       .add(stats.ecn_marks.count, "marked by ECN")
                                       .add(connection.cnps.at(direction), "CNP received")
                                       .text()});
  figures.push_back({"bad ICRCs", stats.bad_icrcs == 0 ? "" : std::to_string(stats.bad_icrcs)});
  std::erase_if(figures, [](const Figure& figure) { return figure.text.empty(); });
  return figures;
}

}  // namespace rocemu::report
