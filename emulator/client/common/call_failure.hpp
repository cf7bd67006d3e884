// How a verb fails.
#pragma once

#include <string_view>

namespace rocemu::client {

/// Logs why a verb failed, sets errno, and returns it.
int fail_call(std::string_view verb, int error, std::string_view reason);

/// For what healthy programs try only to learn whether the device has it. Logs at the debug level.
int fail_probe(std::string_view verb, int error, std::string_view reason);

}  // namespace rocemu::client
