// One operation on one transport, between two processes, with every byte checked.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <string_view>

#include "emulator/os/unique_fd.hpp"

namespace rocemu::demo {

struct TestCase {
  std::string_view transport;
  std::string_view operation;
  ibv_qp_type type;
  ibv_wr_opcode opcode;
};

struct Measurement {
  std::size_t message_size = 0;
  std::size_t messages = 0;
  /// From the first post to the last completion of each round. Filling and checking are left out.
  double seconds = 0;
};

// Two processes call one of these each, with the two ends of a socket pair. Both throw on a wrong byte.
Measurement run_requester(const TestCase& test, ibv_context* device, const os::UniqueFd& peer);
void run_responder(const TestCase& test, ibv_context* device, const os::UniqueFd& peer);

}  // namespace rocemu::demo
