// One attempt to connect, or to resolve a UD service with SIDR: what its two programs do, and what they may
// see.
#pragma once

#include <list>

#include "tests/simulator/seeded_random.hpp"
#include "tests/support/cm_user.hpp"

namespace rocemu::test {

/// Every check throws if the promise that it names is broken.
class CmAttempt {
 public:
  static constexpr std::uint16_t kListeningPort = 7000;
  static constexpr std::uint64_t kMessageSize = 64;

  /// `number` travels as the first byte of the private data, and picks the attempt's place in memory.
  CmAttempt(std::uint8_t number, CmUser& client, CmUser& server, std::size_t server_station,
            SeededRandom& rng);

  /// Takes the steps that are due.
  void act(Time now);
  Time next_action() const;
  void on_request(const abi::CmEvent& event, Time now);
  /// False if the event is for another attempt.
  bool on_event(const CmUser& user, const abi::CmEvent& event, Time now);
  bool is_finished() const;

 private:
  enum class Stage : std::uint8_t { kNotStarted, kWaiting, kDeciding, kConnected, kDisconnected, kGone };

  struct Side {
    CmUser& user;
    abi::CmParameters offer;
    Cq cq;
    Qp qp;
    Stage stage = Stage::kNotStarted;
    rdmacm::Id* id = nullptr;
    Time decides_at = kNever;
    Time quits_at = kNever;
  };

  Side make_side(CmUser& user, std::size_t private_size);
  void connect();
  void respond(Side& passive);
  void confirm();
  void poll(Side& side);
  void on_event(Side& side, const abi::CmEvent& event, Time now);
  void on_failure(const Side& side, const abi::CmEvent& event) const;
  static void disconnect(Side& side);
  static void destroy(Side& side);
  abi::Sge buffer(const Side& side, std::uint64_t half) const;
  Time draw_delay();

  SeededRandom& rng_;
  std::uint8_t number_;
  CmUser& server_;
  wire::IpAddress address_;
  bool is_sidr_;
  bool has_listener_;
  bool is_rejected_;
  /// One of the programs exits at a random moment, so either may see its connection fail.
  bool may_break_ = false;
  bool server_quits_ = false;
  bool client_disconnects_;
  bool server_disconnects_;
  bool has_been_established_ = false;
  abi::CmParameters answer_;
  Side active_;
  /// A request that is repeated after its connection has been forgotten arrives as a new one.
  std::list<Side> passives_;
};

}  // namespace rocemu::test
