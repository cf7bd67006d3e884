// Reports a failed call: the reason goes to the log, and the error to errno.
#pragma once

#include <string_view>

namespace rocemu::client {

/// Logs why a verb failed, sets errno, and returns it.
int fail_call(std::string_view verb, int error, std::string_view reason);

/// Like `fail_call`, but logs at the debug level. Correct programs make some calls only to learn whether the
/// device supports them.
int fail_probe(std::string_view verb, int error, std::string_view reason);

}  // namespace rocemu::client
