#include "emulator/capture/report/ladders.hpp"

namespace rocemu::report {
namespace {

constexpr std::size_t kRowsAround = 5;

std::string label_of(const TraceRow& row) {
  if (row.name != nullptr) return fmt::format("CM {}", row.name);
  const bool is_ack = row.opcode.family() == wire::Family::kAcknowledge;
  std::string label =
      fmt::format("{}, PSN {}", is_ack ? describe(row.aeth.syndrome) : describe(row.opcode), row.psn);
  if (row.opcode.has(wire::Extension::kAeth)) label += fmt::format(", MSN {}", row.aeth.msn);
  if (row.payload_size > 0) label += ", " + analysis::counted(row.payload_size, "byte");
  if (row.role == TraceRow::Role::kRetransmission) label += ", sent again";
  return row.role == TraceRow::Role::kDamaged ? label + ", bad ICRC" : label;
}

}  // namespace

Ladders::Ladders(std::span<const analysis::Finding* const> findings,
                 const analysis::ConnectionList& connections, Time origin)
    : connections_{connections}, origin_{origin}, ladders_(findings.size()) {
  for (std::size_t index = 0; index < findings.size(); ++index) {
    const analysis::Finding& finding = *(ladders_[index].finding = findings[index]);
    if (finding.flow == nullptr) continue;
    Group& group = groups_[first_flow_beside(*finding.flow)];
    for (const std::uint64_t frame : {finding.frame, finding.related_frame})
      group.by_frame.emplace(frame, &ladders_[index]);
  }
}

const analysis::Flow* Ladders::first_flow_beside(const analysis::Flow& flow) const {
  if (const analysis::ConnectionSummary* connection = connections_.of(&flow)) return &connection->first();
  return flow.partner != nullptr && flow.partner->index < flow.index ? flow.partner : &flow;
}

void Ladders::collect(const TraceRow& row) {
  const auto found = groups_.find(first_flow_beside(*row.flow));
  if (found == groups_.end()) return;
  Group& group = found->second;
  const std::uint64_t number = group.rows_seen++;

  const auto [first, last] = group.by_frame.equal_range(row.frame);
  for (auto entry = first; entry != last; ++entry) {
    Ladder& ladder = *entry->second;
    ladder.rows.emplace(number, row);
    if (row.frame != ladder.finding->frame) continue;
    std::uint64_t earlier = number - group.recent.size();
    for (const TraceRow& each : group.recent) ladder.rows.emplace(earlier++, each);
    group.growing.emplace_back(&ladder, number + kRowsAround);
  }
  for (const auto& [ladder, last_number] : group.growing) ladder->rows.emplace(number, row);
  std::erase_if(group.growing, [&](const auto& entry) { return entry.second == number; });

  group.recent.push_back(row);
  if (group.recent.size() > kRowsAround) group.recent.pop_front();
}

LadderDrawing::Arrow Ladders::arrow_for(const TraceRow& row, const analysis::Finding& finding) const {
  const analysis::Flow& first = *first_flow_beside(*row.flow);
  const std::string_view if_related = row.frame == finding.related_frame ? "related" : "";
  // A CNP belongs to neither of the connection's flows.
  return {.goes_right =
              row.flow == &first || (row.flow != first.partner && row.flow->key.source == first.key.source),
          .label = label_of(row),
          .number = fmt::format("frame {}", row.frame),
          .time = fmt::format("{:.6f} s", std::chrono::duration<double>{row.time - origin_}.count()),
          .colour = class_of(row.role),
          .background = row.frame == finding.frame ? "chosen" : if_related};
}

std::string Ladders::svg(std::size_t index) const {
  const Ladder& ladder = ladders_.at(index);
  if (ladder.rows.empty()) return {};
  LadderDrawing drawing;
  std::uint64_t next_number = ladder.rows.begin()->first;
  for (const auto& [number, row] : ladder.rows) {
    if (const std::uint64_t skipped = number - std::exchange(next_number, number + 1))
      drawing.add_remark(analysis::counted(skipped, "packet") + " left out");
    drawing.add(arrow_for(row, *ladder.finding));
  }
  const analysis::Flow& first = *first_flow_beside(*ladder.finding->flow);
  return drawing.svg(fmt::format("The packets around frame {}", ladder.finding->frame), first.sender,
                     first.receiver);
}

}  // namespace rocemu::report
