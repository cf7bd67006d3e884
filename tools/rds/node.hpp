// One RDS node. It listens and connects, and keeps one connection to its peer until the exchange is over.
#pragma once

#include <random>

#include "emulator/os/random.hpp"
#include "tools/common/program.hpp"
#include "tools/rds/connection.hpp"
#include "tools/rds/datagram_stream.hpp"

namespace rocemu::clients::rds {

struct NodeSettings {
  /// Both addresses have RDS's rdma_cm port.
  Address local;
  Address remote;
  Ports ports;
  std::chrono::seconds timeout;
};

class RdsNode {
 public:
  RdsNode(NodeSettings settings, DatagramStream stream);

  /// Returns once both streams have arrived, and throws if they cannot.
  void run();
  Statistics report() const;

 private:
  enum class State { kDown, kConnecting, kUp };

  void handle(AckedCmEvent event);
  void handle_request(AckedCmEvent request);
  void handle_established(const AckedCmEvent& event);
  void handle_async_events();
  void connect_if_due();
  void drop(const std::string& cause);

  bool receive_batch();
  void transmit();

  /// Everything has been received, and everything sent has been acknowledged.
  bool is_complete() const;
  bool may_leave() const;
  std::string describe_stall() const;
  void sleep(Clock::time_point deadline) const;

  NodeSettings settings_;
  DatagramStream stream_;
  Sequencer sequencer_;
  CmEventChannel channel_;
  OwnedCmId listener_;

  State state_ = State::kDown;
  /// The id of our own attempt to connect, until it has a route and becomes the connection.
  OwnedCmId resolving_;
  std::optional<RdsConnection> connection_;
  bool is_initiator_ = false;
  Clock::time_point next_attempt_;
  std::chrono::microseconds backoff_{};
  std::minstd_rand random_{os::random_word()};
  std::string last_failure_ = "the peer does not answer";
  bool is_peer_gone_ = false;
  std::uint64_t delivered_ack_ = 0;

  std::uint64_t connections_ = 0;
  std::uint64_t races_ = 0;
};

}  // namespace rocemu::clients::rds
