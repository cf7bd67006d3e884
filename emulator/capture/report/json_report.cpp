#include "emulator/capture/report/figures.hpp"
#include "emulator/capture/report/json.hpp"

namespace rocemu::report {
namespace {

using analysis::ConnectionSummary;
using analysis::Finding;

Json json_of(const analysis::Durations& durations) {
  if (durations.count == 0) return {};
  return {{"samples", durations.count},
          {"min", in_seconds(durations.least)},
          {"mean", in_seconds(durations.mean())},
          {"max", in_seconds(durations.most)}};
}

Json json_of(const std::map<std::uint32_t, analysis::MrUsage>& regions) {
  Json list = Json::array();
  for (const auto& [rkey, use] : regions) {
    list.push_back({{"rkey", rkey},
                    {"address", in_hex(use.first_address)},
                    {"length", use.last_address - use.first_address + 1},
                    {"written", use.is_written},
                    {"read", use.is_read},
                    {"atomics", use.has_atomics}});
  }
  return list;
}

/// The counts that are not zero, under the names that their indices have.
template <typename Counts, typename Name>
Json json_by_name(const Counts& counts, Name name_of) {
  Json object = Json::object();
  for (std::size_t index = 0; index < counts.size(); ++index) {
    if (counts.at(index) > 0) object[std::string{name_of(index)}] = counts.at(index);
  }
  return object;
}

Json json_of(const ConnectionSummary& connection, std::size_t direction) {
  const analysis::Flow& flow = *connection.flows.at(direction);
  const analysis::FlowStats& stats = flow.stats;
  Json retransmissions;
  for (std::size_t cause = 0; cause < stats.retransmissions.size(); ++cause)
    retransmissions[std::string{describe(static_cast<analysis::RetryCause>(cause))}] =
        stats.retransmissions.at(cause);
  const std::optional<wire::Qpn> source_qp = flow.source_qp();
  const std::optional<wire::Psn> first_psn =
      flow.first_psns.empty() ? flow.cm_start_psn : flow.cm_start_psn.value_or(flow.first_psns.front());
  const auto opcode_name = [&](std::size_t index) {
    return describe(wire::Opcode{flow.key.service, static_cast<wire::Operation>(index)});
  };
  return {{"source", flow.sender},
          {"source_qp", source_qp ? Json(raw(*source_qp)) : Json{}},
          {"destination", flow.receiver},
          {"destination_qp", raw(flow.key.destination_qp)},
          {"first_psn", first_psn ? Json(first_psn->raw()) : Json{}},
          {"packets", stats.packets.count},
          {"opcodes", json_by_name(stats.opcodes, opcode_name)},
          {"operations", json_by_name(stats.messages, message_name)},
          {"partial_operations", stats.partial_messages},
          {"bytes", stats.bytes},
          {"goodput_bits_per_second", or_null(connection.goodput_bits_per_second(flow))},
          {"ack_latency_seconds", json_of(stats.ack_latency)},
          {"gaps", stats.gaps},
          {"retransmissions", retransmissions},
          {"naks_sent",
           {{"sequence", stats.sequence_naks}, {"rnr", stats.rnr_naks}, {"fatal", stats.fatal_naks}}},
          {"ecn_marks", stats.ecn_marks.count},
          {"cnps_received", connection.cnps.at(direction)},
          {"icrc_bad", stats.bad_icrcs},
          {"regions", json_of(stats.regions)},
          {"more_regions", stats.has_more_regions}};
}

Json json_of(const analysis::CapturedCmSession& session) {
  const auto frame_of = [](const analysis::Occurrences& transmissions) {
    return transmissions.count > 0 ? Json(transmissions.first_frame) : Json{};
  };
  return {{"service", session.service()},
          {"ack_timeout_seconds", in_seconds(session.ack_timeout)},
          {"retry_count", session.retry_count},
          {"req_frame", frame_of(session.transmissions<wire::ConnectRequest>())},
          {"rep_frame", frame_of(session.transmissions<wire::ConnectReply>())},
          {"rtu_frame", frame_of(session.transmissions<wire::ReadyToUse>())},
          {"dreq_frame", frame_of(session.transmissions<wire::DisconnectRequest>())},
          {"drep_frame", frame_of(session.transmissions<wire::DisconnectReply>())}};
}

Json json_of(const ConnectionSummary& connection) {
  const analysis::Flow& flow = connection.first();
  Json directions = Json::array();
  for (std::size_t direction = 0; direction < connection.directions().size(); ++direction)
    directions.push_back(json_of(connection, direction));
  return {{"number", connection.number},
          {"transport", describe(flow.key.service)},
          {"link", describe(flow.encapsulation)},
          {"paired_by", describe(flow.evidence)},
          {"mtu", flow.mtu().is_certain ? Json(flow.mtu().bytes) : Json{}},
          {"first_frame", connection.first_frame},
          {"seconds", in_seconds(connection.last_time - connection.first_time)},
          {"cm", flow.session != nullptr ? json_of(*flow.session) : Json{}},
          {"directions", directions}};
}

Json json_of(const Finding& finding, const CaptureReport& report) {
  const ConnectionSummary* connection = report.connections.of(finding.flow);
  const auto unless_empty = [](const std::string& text) { return text.empty() ? Json{} : Json(text); };
  return {{"frame", finding.frame},
          {"kind", describe(finding.kind)},
          {"severity", describe(finding.severity())},
          {"connection", connection != nullptr ? Json(connection->number) : Json{}},
          {"related_frame", finding.related_frame != 0 ? Json(finding.related_frame) : Json{}},
          {"text", finding.text()},
          {"expected", unless_empty(finding.expected)},
          {"seen", unless_empty(finding.seen)}};
}

void write_replay(JsonWriter& out, const CaptureReport& report) {
  out.start_list("divergences");
  for (const Finding& finding : report.findings().kept()) {
    if (finding.severity() == analysis::Severity::kViolation) out.add_item(dump(json_of(finding, report)));
  }
  if (const auto& coverage = report.coverage) {
    out.add_field("coverage", dump({{"rc_packets", report.totals().reliable_packets},
                                    {"checked", coverage->requests + coverage->responses},
                                    {"compared_bytes", coverage->compared_bytes},
                                    {"forgotten_pages", coverage->forgotten_pages}}));
  }
  if (const auto& live = report.live) {
    out.add_field("live", dump({{"source", live->source},
                                {"destination", live->destination},
                                {"sent", live->sent},
                                {"padded", live->padded},
                                {"responses", live->responses},
                                {"naks", live->naks},
                                {"failure", live->failure.empty() ? Json{} : Json(live->failure)}}));
  }
}

}  // namespace

void JsonWriter::start_field(std::string_view name) {
  out_ << (std::exchange(has_fields_, true) ? ",\n  \"" : "{\n  \"") << name << "\": ";
}

void JsonWriter::add_field(std::string_view name, std::string_view value) {
  end_list();
  start_field(name);
  out_ << value;
}

void JsonWriter::start_list(std::string_view name) {
  end_list();
  list_name_ = name;
}

void JsonWriter::add_item(std::string_view value) {
  if (!has_items_) start_field(list_name_);
  out_ << (std::exchange(has_items_, true) ? ",\n    " : "[\n    ") << value;
}

void JsonWriter::end_list() {
  if (list_name_.empty()) return;
  if (!has_items_) start_field(list_name_);
  out_ << (std::exchange(has_items_, false) ? "\n  ]" : "[]");
  list_name_.clear();
}

void JsonWriter::finish() {
  end_list();
  out_ << "\n}\n";
}

void write_json(JsonWriter& out, const CaptureReport& report) {
  const analysis::Totals& totals = report.totals();
  out.add_field("file", dump(report.file_name));
  out.add_field("frames", dump(totals.frames));
  out.add_field("rdma_packets", dump(totals.rdma_packets));
  out.add_field("icrc_bad", dump(totals.bad_icrcs));
  out.add_field("cut_packets", dump(totals.cut_packets.count));
  out.add_field("doubled_packets", dump(totals.duplicates.count));
  out.add_field("seconds", dump(in_seconds(totals.last_time - totals.first_time)));
  const auto opcode_name = [](std::size_t index) {
    return describe(wire::Opcode{static_cast<std::uint8_t>(index)});
  };
  out.add_field("opcodes", dump(json_by_name(totals.opcodes, opcode_name)));

  std::array<std::uint64_t, analysis::kKindCount> counts{};
  for (std::size_t kind = 0; kind < counts.size(); ++kind)
    counts.at(kind) = report.findings().count(static_cast<analysis::Kind>(kind));
  const auto kind_name = [](std::size_t index) { return describe(static_cast<analysis::Kind>(index)); };
  out.add_field("finding_counts", dump(json_by_name(counts, kind_name)));
  out.start_list("findings");
  for (const Finding& finding : report.findings().kept()) out.add_item(dump(json_of(finding, report)));
  if (report.coverage || report.live) write_replay(out, report);
  out.start_list("connections");
  for (const ConnectionSummary& connection : report.connections.all())
    out.add_item(dump(json_of(connection)));
  out.finish();
}

}  // namespace rocemu::report
