// Shows every client which calls the `fail` rules name.
#pragma once

#include "emulator/abi/calls.hpp"
#include "emulator/fabric/rule_set.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::daemon {

class CallRules {
 public:
  explicit CallRules(fabric::RuleSet& rules);

  /// The file that holds the `RuledCalls`. Clients can only read it.
  const os::UniqueFd& file() const { return file_; }
  /// Call this whenever rules have been added or removed.
  void publish() const;
  /// `device` is empty for a call that concerns none.
  abi::JudgeCall::Reply judge(const abi::JudgeCall& call, std::string_view device) const;

 private:
  fabric::RuleSet& rules_;
  os::UniqueFd file_;
  os::Mapping memory_;
};

}  // namespace rocemu::daemon
