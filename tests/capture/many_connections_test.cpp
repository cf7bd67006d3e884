// Faultless captures of many connections at once: no violation is reported, and the work grows in proportion
// to their number.
#include <random>

#include "tests/capture/capture_script.hpp"

namespace rocemu::test {
namespace {

using wire::Family;

enum class Ports : std::uint8_t { kFolded, kOnePerConnection, kOnePerDirection, kAllAlike };

struct Workload {
  static constexpr std::uint32_t kFirstQp = 0x100;
  static constexpr std::uint32_t kPeerOffset = 0x2'0000;

  std::uint32_t connections = 100;
  /// Between the first PSNs of one connection and the next.
  std::uint32_t psn_step = 0;
  Ports ports = Ports::kFolded;
  std::uint32_t mtu = 256;
  /// Messages that each connection sends before any is answered, in each round.
  std::uint32_t depth = 1;
  std::uint32_t rounds = 1;
  std::uint32_t max_packets = 4;
  std::vector<Family> operations{Family::kSend, Family::kWrite, Family::kReadRequest, Family::kAtomic};
};

/// One connection of a workload.
class Member {
 public:
  Member(Recording& recording, const Workload& workload, std::uint32_t number)
      : workload_{workload},
        script_{recording, ends_of(workload, number)},
        psn_{0xFF'FFF0 + (number * workload.psn_step)} {}

  void post(std::mt19937& random) {
    const Family family = workload_.operations.at(random() % workload_.operations.size());
    const auto length =
        static_cast<std::uint32_t>(1 + (random() % (std::size_t{workload_.max_packets} * workload_.mtu)));
    posted_.push_back({family, psn_, length});
    const wire::Reth reth{CaptureScript::kAddress, CaptureScript::kRkey, length};
    if (family == Family::kAtomic) {
      script_.fetch_add(psn_++, 0);
      return;
    }
    if (family == Family::kReadRequest) {
      script_.add(
          {.bth = {.opcode = {wire::Service::kRc, wire::Operation::kReadRequest}, .psn = wire::Psn{psn_}},
           .reth = reth},
          {});
    } else {
      add_packets(family, psn_, length, {.reth = reth});
    }
    psn_ += wire::packets_for(length, workload_.mtu);
  }

  void answer() {
    for (const auto& [family, psn, length] : std::exchange(posted_, {})) {
      ++msn_;
      if (family == Family::kAtomic) {
        script_.atomic_ack(psn, msn_, 0);
      } else if (family == Family::kReadRequest) {
        add_packets(Family::kReadResponse, psn, length, {.aeth = {.msn = msn_}});
      } else {
        script_.ack(psn + wire::packets_for(length, workload_.mtu) - 1, msn_);
      }
    }
  }

 private:
  struct Posted {
    Family family{};
    std::uint32_t psn = 0;
    std::uint32_t length = 0;
  };

  static CaptureScript::Ends ends_of(const Workload& workload, std::uint32_t number) {
    const std::uint32_t qp = Workload::kFirstQp + number;
    CaptureScript::Ends ends{qp, qp + Workload::kPeerOffset};
    const auto any_port = [](std::uint32_t seed) {
      return static_cast<std::uint16_t>(0xC000U | wire::Hasher{}.add(seed).add(seed).hash());
    };
    if (workload.ports == Ports::kFolded) ends.udp_port = CaptureScript::folded_port(qp, ends.responder_qp);
    if (workload.ports == Ports::kOnePerConnection || workload.ports == Ports::kOnePerDirection)
      ends.udp_port = any_port(qp);
    if (workload.ports == Ports::kOnePerDirection) ends.responder_udp_port = any_port(ends.responder_qp);
    return ends;
  }

  void add_packets(Family family, std::uint32_t psn, std::uint32_t length, wire::TransportHeaders headers) {
    const std::uint32_t count = wire::packets_for(length, workload_.mtu);
    for (std::uint32_t index = 0; index < count; ++index) {
      const bool is_last = index + 1 == count;
      headers.bth = {.opcode = wire::Opcode::for_data(wire::Service::kRc, family,
                                                      wire::position_in_message(index == 0, is_last), false),
                     .ack_request = is_last && family != Family::kReadResponse,
                     .psn = wire::Psn{psn + index}};
      script_.add(headers,
                  std::vector<std::byte>(is_last ? length - (index * workload_.mtu) : workload_.mtu));
    }
  }

  const Workload& workload_;
  CaptureScript script_;
  std::uint32_t psn_;
  std::uint32_t msn_ = 0;
  std::vector<Posted> posted_;
};

/// In each round all connections send, and then all are answered, in another order.
Recording record(const Workload& workload, unsigned seed = 1) {
  std::mt19937 random{seed};
  Recording recording;
  std::deque<Member> members;
  std::vector<Member*> order;
  order.reserve(workload.connections);
  for (std::uint32_t number = 0; number < workload.connections; ++number)
    order.push_back(&members.emplace_back(recording, workload, number));
  for (std::uint32_t round = 0; round < workload.rounds; ++round) {
    for (std::uint32_t message = 0; message < workload.depth; ++message) {
      for (Member& member : members) member.post(random);
    }
    std::ranges::shuffle(order, random);
    for (Member* member : order) member->answer();
  }
  return recording;
}

std::ptrdiff_t count_wrong_pairs_not_called_guesses(const Replayed& replayed) {
  return std::ranges::count_if(replayed.connections, [](const analysis::ConnectionSummary& connection) {
    const analysis::Flow& flow = connection.first();
    return flow.partner != nullptr && flow.evidence != analysis::PairingEvidence::kGuess &&
           raw(flow.partner->key.destination_qp) + Workload::kPeerOffset != raw(flow.key.destination_qp);
  });
}

TEST_CASE("Many correct connections give no violation, and their pairs are right or are called guesses") {
  const Workload workload{
      .psn_step = GENERATE(0U, 1U, 7U, 100'000U),
      .ports = GENERATE(Ports::kFolded, Ports::kOnePerConnection, Ports::kOnePerDirection, Ports::kAllAlike),
      .depth = GENERATE(1U, 3U),
      .rounds = 2};
  CAPTURE(workload.psn_step, workload.ports, workload.depth);
  Recording recording = record(workload);
  const Replayed whole{recording};
  CHECK_THAT(whole.text(Severity::kEvent), Catch::Matchers::Equals(""));
  CHECK(count_wrong_pairs_not_called_guesses(whole) == 0);
  if (workload.ports == Ports::kFolded || workload.psn_step == 100'000) {
    CHECK_THAT(whole.text(), Catch::Matchers::Equals(""));
    CHECK(whole.connections.size() == workload.connections);
    CHECK(whole.checked() == recording.size());
  }

  recording.erase(recording.begin(), recording.begin() + (std::ssize(recording) / 8));
  const Replayed late{recording};
  CHECK_THAT(late.text(Severity::kDamage), Catch::Matchers::Equals(""));
  CHECK(count_wrong_pairs_not_called_guesses(late) == 0);
}

TEST_CASE("Reads are checked by the right MTU, however long after them it shows") {
  const std::uint32_t depth = GENERATE(1U, 2U);
  const Workload workload{.connections = 1000,
                          .mtu = 512,
                          .depth = depth,
                          .max_packets = 48 / depth,
                          .operations = {Family::kReadRequest}};
  Recording recording = record(workload);
  const Replayed replayed{recording};
  CHECK_THAT(replayed.text(), Catch::Matchers::Equals(""));
  CHECK(replayed.checked() == recording.size());

  recording.back().alter(
      [](wire::TransportHeaders& /*headers*/, std::vector<std::byte>& payload) { payload.pop_back(); });
  CHECK(Replayed{recording}.violations() == Frames{recording.size()});
}

TEST_CASE("The work of pairing grows in proportion to the connections in flight") {
  const std::uint32_t psn_step = GENERATE(0U, 1U);
  const Ports ports = GENERATE(Ports::kFolded, Ports::kOnePerDirection, Ports::kAllAlike);
  const auto comparisons = [&](std::uint32_t connections) {
    const Workload workload{
        .connections = connections, .psn_step = psn_step, .ports = ports, .max_packets = 1};
    return Replayed{record(workload)}.analyser.pairing_comparisons();
  };
  CAPTURE(psn_step, ports);
  CHECK(comparisons(3000) < 15 * comparisons(300));
}

}  // namespace
}  // namespace rocemu::test
