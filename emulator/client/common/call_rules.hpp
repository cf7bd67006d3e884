// Fails the calls that the daemon's `fail` rules choose.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "emulator/abi/calls.hpp"

namespace rocemu::client {

/// The daemon's list. It is null until the first call has mapped it, and for as long as `rocemu sweep` wants
/// to hear of every call.
inline constinit std::atomic<const abi::RuledCalls*> calls_to_judge = nullptr;

inline bool may_fail_calls() {
  const abi::RuledCalls* calls = calls_to_judge.load(std::memory_order_acquire);
  return calls == nullptr || calls->any.load(std::memory_order_relaxed);
}

/// Whether `error_by_rule` has anything to do for a call of that name.
inline bool may_fail_call(std::string_view name) {
  if (!may_fail_calls()) return false;
  const abi::RuledCalls* calls = calls_to_judge.load();
  const std::optional<abi::CallIndex> index = abi::find_call(name);
  return index && (calls == nullptr || calls->has(*index));
}

/// Has the next call map the list again. The calls that connect to the daemon anew do this, since it may be
/// another daemon by then.
inline void forget_call_rules() { calls_to_judge = nullptr; }

/// If a rule fails the call, this logs that, sets errno, and returns it. Otherwise it returns zero. `guid` is
/// that of the call's device, or zero.
int error_by_rule(std::string_view call, std::uint64_t guid);

}  // namespace rocemu::client
