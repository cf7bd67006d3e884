#include "emulator/daemon/control/call_rules.hpp"

#include <fcntl.h>
#include <sys/mman.h>

namespace rocemu::daemon {
namespace {

os::UniqueFd create_file_of_calls() {
  constexpr const char* kComplaint = "cannot create shared memory";
  os::UniqueFd file{os::checked(memfd_create("rocemu-calls", MFD_CLOEXEC | MFD_ALLOW_SEALING), kComplaint)};
  os::checked(ftruncate(file.get(), sizeof(abi::RuledCalls)), kComplaint);
  return file;
}

}  // namespace

CallRules::CallRules(fabric::RuleSet& rules) : rules_{rules}, file_{create_file_of_calls()}, memory_{file_} {
  os::checked(
      fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL),
      "cannot seal shared memory");
  publish();
}

void CallRules::publish() const {
  std::array<bool, abi::kFallibleCalls.size()> is_ruled{};
  for (const fabric::RuleSet::Entry& entry : rules_.entries()) {
    if (entry.rule.call && entry.can_hit_again())
      is_ruled.at(static_cast<std::size_t>(*entry.rule.call)) = true;
  }
  auto& shared = *reinterpret_cast<abi::RuledCalls*>(memory_.data());
  std::ranges::copy(is_ruled, shared.each.begin());
  shared.any = std::ranges::find(is_ruled, true) != is_ruled.end();
}

abi::JudgeCall::Reply CallRules::judge(const abi::JudgeCall& call, std::string_view device) const {
  const fabric::RuleSet::Entry* hit = rules_.judge_call(call, device);
  if (hit == nullptr) return {};
  publish();
  return {.error = hit->rule.error, .rule = hit->id};
}

}  // namespace rocemu::daemon
