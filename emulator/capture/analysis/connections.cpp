#include "emulator/capture/analysis/connections.hpp"

namespace rocemu::analysis {

std::string_view describe(PairingEvidence evidence) {
  constexpr std::array kNames{"nothing", "cm", "psns", "qp-numbers", "only-choice", "guess"};
  return kNames.at(static_cast<std::size_t>(evidence));
}

std::string_view describe(RetryCause cause) {
  constexpr std::array kNames{"nak", "timeout", "rnr", "unknown"};
  return kNames.at(static_cast<std::size_t>(cause));
}

std::string ConnectionSummary::title() const {
  const Flow& flow = first();
  const std::optional<wire::Qpn> source = flow.source_qp();
  return fmt::format("{} {}{} {} {} QP {}", flow.key.service, flow.sender,
                     source ? fmt::format(" QP {}", *source) : "", flows[1] != nullptr ? "<->" : "->",
                     flow.receiver, flow.key.destination_qp);
}

std::optional<double> ConnectionSummary::goodput_bits_per_second(const Flow& flow) const {
  if (last_time <= first_time) return std::nullopt;
  const bool has_answers =
      flow.is_reliable() && flow.partner != nullptr && flow.evidence != PairingEvidence::kGuess;
  const std::uint64_t bytes = has_answers ? flow.stats.confirmed_bytes : flow.stats.bytes;
  return 8 * static_cast<double>(bytes) / std::chrono::duration<double>{last_time - first_time}.count();
}

ConnectionList::ConnectionList(const Analyser& analyser) : numbers_(analyser.flows().size()) {
  for (const Flow& flow : analyser.flows()) {
    const bool is_second = flow.partner != nullptr && flow.partner->index < flow.index;
    if (!is_second && !flow.is_management() && flow.key.service != wire::Service::kCnp &&
        analyser.is_in_scope(flow))
      add(flow);
  }
  std::ranges::stable_sort(connections_, {}, &ConnectionSummary::first_frame);
  std::uint32_t number = 0;
  for (ConnectionSummary& connection : connections_) {
    connection.number = ++number;
    for (const Flow* flow : connection.directions()) numbers_[flow->index] = number;
  }
  add_cnps(analyser.flows());
}

void ConnectionList::add(const Flow& flow) {
  ConnectionSummary connection{.flows = {&flow, flow.partner}, .first_time = kNever};
  // A flow that only answers comes second, even if a capture that starts late shows it first.
  if (flow.partner != nullptr && flow.session == nullptr && flow.first_psns.empty() && flow.is_connected())
    std::swap(connection.flows[0], connection.flows[1]);
  for (const Flow* direction : connection.directions()) {
    const FlowStats& stats = direction->stats;
    if (stats.packets.count == 0) continue;
    if (connection.first_frame == 0 || stats.packets.first_frame < connection.first_frame)
      connection.first_frame = stats.packets.first_frame;
    connection.first_time = std::min(connection.first_time, stats.first_time);
    connection.last_time = std::max(connection.last_time, stats.last_time);
  }
  if (connection.first_frame == 0) connection.first_time = {};
  if (flow.session != nullptr)
    connection.first_frame = flow.session->transmissions<wire::ConnectRequest>().first_frame;
  if (connection.first_frame != 0) connections_.push_back(connection);
}

// A CNP names the QP that is to slow down. If the senders' QP numbers are not known, a CNP is attributed only
// where a single flow runs between the two hosts.
void ConnectionList::add_cnps(const std::deque<Flow>& flows) {
  std::unordered_map<FlowKey, const Flow*, HashFlowKey> senders;
  for (const Flow& flow : flows) {
    if (numbers_[flow.index] == 0) continue;
    const FlowKey key{flow.key.destination,
                      flow.key.source,
                      flow.source_qp().value_or(wire::Qpn{}),
                      {},
                      wire::Service::kCnp};
    const auto [known, is_new] = senders.try_emplace(key, &flow);
    if (!is_new) known->second = flow.source_qp() ? &flow : nullptr;
  }
  for (const Flow& flow : flows) {
    if (flow.key.service != wire::Service::kCnp) continue;
    auto sender = senders.find(flow.key);
    if (sender == senders.end()) sender = senders.find(hosts_of(flow.key));
    if (sender == senders.end() || sender->second == nullptr) continue;
    numbers_[flow.index] = numbers_[sender->second->index];
    ConnectionSummary& connection = connections_[numbers_[flow.index] - 1];
    connection.cnps.at(connection.flows[0] == sender->second ? 0 : 1) += flow.stats.packets.count;
  }
}

const ConnectionSummary* ConnectionList::of(const Flow* flow) const {
  const std::uint32_t number = flow != nullptr ? numbers_[flow->index] : 0;
  return number != 0 ? &connections_[number - 1] : nullptr;
}

}  // namespace rocemu::analysis
