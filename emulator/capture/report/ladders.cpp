#include "emulator/capture/report/ladders.hpp"

#include "emulator/capture/report/markup.hpp"

namespace rocemu::report {
namespace {

constexpr std::size_t kRowsAround = 5;
constexpr int kRowHeight = 26;
constexpr int kLeftPole = 250;
constexpr int kRightPole = 830;
constexpr int kLadderWidth = 1040;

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

std::string Ladders::arrow_svg(const TraceRow& row, const analysis::Finding& finding, int y) const {
  const analysis::Flow& first = *first_flow_beside(*row.flow);
  // A CNP belongs to neither of the connection's flows.
  const bool goes_right =
      row.flow == &first || (row.flow != first.partner && row.flow->key.source == first.key.source);
  std::string svg;
  if (row.frame == finding.frame || row.frame == finding.related_frame) {
    svg = fmt::format(R"(<rect class="{}" x="0" y="{}" width="{}" height="{}"/>)",
                      row.frame == finding.frame ? "chosen" : "related", y - kRowHeight + 6, kLadderWidth,
                      kRowHeight);
  }
  return svg +
         fmt::format(
             R"(<text class="end" x="100" y="{}">frame {}</text><text class="end" x="{}" y="{}">{:.6f} s</text>)"
             R"(<path class="arrow {}" d="M{} {}H{}m{}"/><text class="middle" x="{}" y="{}">{}</text>)",
             y, row.frame, kLeftPole - 20, y, std::chrono::duration<double>{row.time - origin_}.count(),
             class_of(row.role), goes_right ? kLeftPole : kRightPole, y, goes_right ? kRightPole : kLeftPole,
             goes_right ? "-9-4l9 4-9 4" : "9-4l-9 4 9 4", (kLeftPole + kRightPole) / 2, y - 6,
             escaped(label_of(row)));
}

std::string Ladders::svg(std::size_t index) const {
  const Ladder& ladder = ladders_.at(index);
  if (ladder.rows.empty()) return {};
  std::string body;
  int y = kRowHeight;
  std::uint64_t next_number = ladder.rows.begin()->first;
  for (const auto& [number, row] : ladder.rows) {
    if (const std::uint64_t skipped = number - std::exchange(next_number, number + 1)) {
      body += fmt::format(R"(<text class="middle faint" x="{}" y="{}">{} left out</text>)",
                          (kLeftPole + kRightPole) / 2, (y += kRowHeight) - 4,
                          analysis::counted(skipped, "packet"));
    }
    body += arrow_svg(row, *ladder.finding, y += kRowHeight);
  }
  const analysis::Flow& first = *first_flow_beside(*ladder.finding->flow);
  return fmt::format(
      R"(<svg role="img" class="ladder" viewBox="0 0 {0} {1}"><title>The packets around frame {2}</title>{3})"
      R"(<path class="pole" d="M{4} 26V{1}M{5} 26V{1}"/><text class="middle heading" x="{4}" y="18">{6}</text>)"
      R"(<text class="middle heading" x="{5}" y="18">{7}</text></svg>)",
      kLadderWidth, y + 10, ladder.finding->frame, body, kLeftPole, kRightPole, escaped(first.sender),
      escaped(first.receiver));
}

}  // namespace rocemu::report
