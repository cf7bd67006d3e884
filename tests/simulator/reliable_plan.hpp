// Random WQEs for one direction of a reliable connection, with what each step must do on plain memory.
#pragma once

#include "emulator/abi/operations.hpp"
#include "tests/simulator/flow.hpp"

namespace rocemu::test {

using Data = std::vector<std::byte>;

struct Step {
  abi::SendWqeHeader request;
  std::vector<abi::Sge> local;
  /// What a send or write carries, or what a read or atomic must return.
  Data data;
  /// What the step leaves at its remote address.
  Data stored;
  /// The receive that it takes, if it takes one.
  std::optional<std::vector<abi::Sge>> receive;

  bool is_send() const { return kind_of(request.opcode) == abi::OperationKind::kSend; }
};

/// The last step is signalled.
std::vector<Step> plan_reliable_wqes(const FlowSetup& setup);

}  // namespace rocemu::test
