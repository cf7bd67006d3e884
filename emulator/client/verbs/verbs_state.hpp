// What the verbs keep for a whole process: its devices, its open contexts and its live objects.
#pragma once

#include <array>
#include <deque>
#include <set>
#include <unordered_map>

#include "emulator/abi/control.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/verbs/device_list.hpp"

namespace rocemu::client::verbs {

class UserContext;

/// The handles of the objects that an object keeps busy. Spare entries are `kNone`.
using UsedHandles = std::array<abi::Handle, 5>;

/// What the library knows of an object without following the pointer that a program passes for it.
struct ObjectRecord {
  abi::ObjectKind kind{};
  abi::Handle handle{};
  const UserContext* ucontext = nullptr;
  UsedHandles uses{};
};

struct VerbsState final : ProcessState {
  static constexpr Subsystem kSubsystem = Subsystem::kVerbs;

  void after_fork_in_child() override;

  std::deque<VerbsDevice> devices;
  std::set<UserContext*> contexts;
  /// The key is the pointer that the program holds.
  std::unordered_map<const void*, ObjectRecord> objects;
};

}  // namespace rocemu::client::verbs
