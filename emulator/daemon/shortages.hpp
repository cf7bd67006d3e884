// Turns a lack of descriptors, threads, /proc or /sys into a message that tells the user what to change.
#pragma once

#include <cstddef>
#include <exception>
#include <string>

namespace rocemu::daemon {

/// Returns the error's message. If a resource limit caused the error, the message names that limit.
std::string explain(const std::exception& error);

/// Throws if /proc is missing. Nothing can stand in for it, since the daemon reaches memory through it.
void require_proc();
/// Throws unless that many more descriptors can be opened.
void require_descriptors(std::size_t count);

/// Call this from a handler, after a library such as DPDK has failed without saying why. It tests each
/// resource that the library may have needed, and throws the error again with any shortage added.
[[noreturn]] void rethrow_with_shortage(const std::exception& error);

}  // namespace rocemu::daemon
