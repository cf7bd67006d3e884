// One attempt to connect, or to look up a datagram service: what its two programs do, and what they may see.
#pragma once

#include <list>

#include "tests/simulator/seeded_random.hpp"
#include "tests/support/cm_user.hpp"

namespace rocemu::test {

/// Every check throws if the promise that it names is broken.
class Call {
 public:
  static constexpr std::uint16_t kOfferedPort = 7000;
  static constexpr std::uint64_t kMessageSize = 64;

  /// `number` travels as the first byte of the private data, and picks the call's place in memory.
  Call(std::uint8_t number, CmUser& client, CmUser& server, std::size_t server_station, Dice& dice);

  /// Takes the steps that are due.
  void act(Time now);
  Time next_action() const;
  void on_request(const abi::CmEvent& event, Time now);
  /// False if the event is for another call.
  bool on_event(const CmUser& user, const abi::CmEvent& event, Time now);
  bool is_finished() const;

 private:
  enum class Stage : std::uint8_t { kUnborn, kWaiting, kDeciding, kConnected, kDisconnected, kGone };

  struct Side {
    CmUser& user;
    abi::CmParameters offer;
    Cq cq;
    Qp qp;
    Stage stage = Stage::kUnborn;
    rdmacm::Id* id = nullptr;
    Time decides_at = kNever;
    Time quits_at = kNever;
  };

  Side make_side(CmUser& user, std::size_t private_size);
  void dial();
  void answer(Side& callee);
  void confirm();
  void poll(Side& side);
  void on_event(Side& side, const abi::CmEvent& event, Time now);
  void on_failure(const Side& side, const abi::CmEvent& event) const;
  static void hang_up(Side& side);
  static void destroy(Side& side);
  abi::Sge buffer(const Side& side, std::uint64_t half) const;
  Time draw_thinking_time();

  Dice& dice_;
  std::uint8_t number_;
  CmUser& server_;
  wire::IpAddress address_;
  bool is_sidr_;
  bool is_offered_;
  bool is_refused_;
  /// One of the programs exits at a random moment, so either may see its connection fail.
  bool may_break_ = false;
  bool server_quits_ = false;
  bool client_hangs_up_;
  bool server_hangs_up_;
  bool has_been_established_ = false;
  abi::CmParameters answer_;
  Side caller_;
  /// A request that is repeated after its connection has been forgotten arrives as a new one.
  std::list<Side> callees_;
};

}  // namespace rocemu::test
