// The error that ends an SDP stream.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace rocemu::clients::sdp {

/// The message names the cause, such as the rule that the peer has broken.
struct StreamError : std::runtime_error {
  template <typename... Values>
  explicit StreamError(fmt::format_string<Values...> format, Values&&... values)
      : std::runtime_error{fmt::format(format, std::forward<Values>(values)...)} {}
};

}  // namespace rocemu::clients::sdp
