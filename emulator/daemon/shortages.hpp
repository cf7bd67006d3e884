// What the machine lacks, in words that tell the user which limit to raise.
#pragma once

#include <exception>
#include <string>

namespace rocemu::daemon {

/// Its message, with the limit behind it if the system's error is that of one.
std::string explain(const std::exception& error);

/// Throws if /proc is missing. Nothing can stand in for it, since the daemon reaches memory through it.
void require_proc();
/// Throws unless that many more can be opened.
void require_descriptors(std::size_t count);

/// For after a library has failed without saying why. Tries what it may have needed, and throws the error
/// again with what is lacking, if anything is.
[[noreturn]] void rethrow_with_shortage(const std::exception& error);

}  // namespace rocemu::daemon
