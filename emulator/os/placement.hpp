// What `rocemu run` and `rocemu on` have told this process about its place.
//
// Each value is read at its first use and then kept, so it survives a program that clears its environment.
// Nothing here allocates.
#pragma once

#include <array>

#include "emulator/abi/hosts.hpp"

namespace rocemu::os {

/// The devices that this process sees.
const abi::Selector& own_view();

const abi::AccessKey& own_key();

/// The name of this process's network namespace, as /proc gives it. Empty if there is no /proc.
std::array<char, 32> network_namespace();

/// Null unless the process has left the network namespace in which it could reach `rocemu run`. Otherwise a
/// line for the user, with the remedy.
const char* explain_other_namespace();

}  // namespace rocemu::os
