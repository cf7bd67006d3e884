#include "tools/traffic/workload.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "tools/common/plain_verbs.hpp"

namespace rocemu::clients::traffic {
namespace {

constexpr std::uint32_t kLargestMessage = 1U << 30U;
constexpr std::uint64_t kMemoryLimit = 8ULL << 30U;
constexpr std::uint32_t kPatternOffsets = 1U << 16U;

ibv_qp_type parse_transport(const std::string& name) {
  if (name == "rc") return IBV_QPT_RC;
  if (name == "uc") return IBV_QPT_UC;
  if (name == "ud") return IBV_QPT_UD;
  throw UsageError{fmt::format("--transport must be rc, uc or ud, not '{}'", name)};
}

bool can_carry(ibv_qp_type transport, const WorkloadOp& operation) {
  return transport == IBV_QPT_RC || operation.is_send() || (transport == IBV_QPT_UC && operation.is_write());
}

std::vector<const WorkloadOp*> parse_mix(const Options& options, ibv_qp_type transport) {
  std::vector<const WorkloadOp*> mix;
  if (!options.has("mix")) {
    for (const WorkloadOp& operation : kOperations) {
      if (can_carry(transport, operation)) mix.push_back(&operation);
    }
    return mix;
  }
  const std::string list = options.text("mix");
  for (const std::string_view item : split(list, ',')) {
    const std::size_t colon = item.find(':');
    const std::string_view name = item.substr(0, colon);
    const auto* operation = std::ranges::find(kOperations, name, &WorkloadOp::name);
    if (operation == kOperations.end()) throw UsageError{fmt::format("--mix has no operation '{}'", name)};
    if (!can_carry(transport, *operation)) {
      throw UsageError{fmt::format("--transport {} cannot carry {}", options.text("transport"), name)};
    }
    if (std::ranges::count(mix, operation) != 0) throw UsageError{fmt::format("--mix has {} twice", name)};
    const std::string_view weight = colon == std::string_view::npos ? "1" : item.substr(colon + 1);
    mix.insert(mix.end(), parse_number(weight, "a weight in --mix", {1, 10'000}), operation);
  }
  return mix;
}

}  // namespace

std::uint64_t WorkloadMessage::applied_to(std::uint64_t word) const {
  if (operation->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) return word + operand;
  return operation->opcode == IBV_WR_ATOMIC_CMP_AND_SWP && compare_matches ? operand : word;
}

Workload::Workload(const Options& options)
    : transport{parse_transport(options.text("transport", "rc"))},
      mix{parse_mix(options, transport)},
      sizes{options.text("size", transport == IBV_QPT_UD ? "0-1K" : "0-16K"), kLargestMessage},
      qps{static_cast<std::uint32_t>(options.number("qps", {1, 4096}, "1"))},
      depth{static_cast<std::uint32_t>(options.number("depth", {1, 4096}, "16"))},
      sges{static_cast<std::uint32_t>(options.number("sge", {1, 32}, "1"))},
      inline_limit{static_cast<std::uint32_t>(options.number("inline", {0, 4096}, "0"))},
      seed{options.number("seed", {}, "1")},
      allows_loss{options.has("allow-loss")} {
  if (options.has("ack-timeout")) ack_timeout = options.number("ack-timeout", {1, 31});
  const std::uint64_t per_qp =
      std::max(area_size() + (server_receives() * receive_size()), depth * result_size());
  if (qps * per_qp > kMemoryLimit) {
    throw UsageError{
        fmt::format("the buffers would take {} MiB, and the limit is {}: lower --qps, --depth or --size",
                    qps * per_qp >> 20U, kMemoryLimit >> 20U)};
  }
}

WorkloadMessage Workload::message(std::uint32_t qp_index, std::uint64_t number) const {
  std::uint64_t state = scramble(scramble(seed) + qp_index) + number;
  const auto draw = [&state] { return state = scramble(state); };
  WorkloadMessage made{.number = number,
                       .operation = mix[draw() % mix.size()],
                       .size = sizes.pick(draw()),
                       .pattern_offset = static_cast<std::uint32_t>(draw() % kPatternOffsets),
                       .immediate = static_cast<std::uint32_t>(draw()),
                       .operand = draw(),
                       .compare_matches = draw() % 2 == 0};
  if (made.operation->is_atomic()) made.size = sizeof(std::uint64_t);
  if (made.size == 0) made.immediate &= ~kMarkBit;
  return made;
}

std::uint32_t Workload::server_receives() const {
  // A window holds two marks. Where they can be lost, the client repeats them.
  return window() + (is_reliable() ? 2 : 10);
}

std::size_t Workload::pattern_size() const { return std::size_t{sizes.largest()} + kPatternOffsets; }

std::size_t Workload::receive_size() const { return kGrhSize + slot_size(&WorkloadOp::is_send); }

std::size_t Workload::slot_size(bool (WorkloadOp::*uses_slot)() const) const {
  const std::size_t data = std::ranges::any_of(mix, uses_slot) ? sizes.largest() : 0;
  // Whole words, at least one, so that an atomic's word or result fits and is aligned.
  return data - (data % sizeof(std::uint64_t)) + sizeof(std::uint64_t) + kGuardSize;
}

void MessageCounts::add(const WorkloadMessage& message) {
  ++messages.at(static_cast<std::size_t>(message.operation - kOperations.data()));
  bytes += message.size;
}

Statistics MessageCounts::report(const Workload& workload, double seconds) const {
  std::uint64_t total = 0;
  for (const std::uint64_t count : messages) total += count;
  Statistics figures{{"seed", workload.seed},
                     {"qps", std::uint64_t{workload.qps}},
                     {"messages", total},
                     {"bytes", bytes},
                     {"lost", lost},
                     {"seconds", seconds},
                     {"messages_per_second", static_cast<double>(total) / seconds},
                     {"gbit_per_second", static_cast<double>(bytes) * 8e-9 / seconds}};
  for (std::size_t index = 0; index < kOperations.size(); ++index) {
    figures.push_back({fmt::format("operations/{}", kOperations.at(index).name), messages.at(index)});
  }
  return figures;
}

}  // namespace rocemu::clients::traffic
