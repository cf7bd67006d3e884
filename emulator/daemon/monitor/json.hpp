// Helpers for the JSON of the daemon's reports and traces.
#pragma once

#include <chrono>
#include <string>

#include "emulator/os/json.hpp"
#include "wire/psn.hpp"

namespace rocemu::daemon {

/// Replaces invalid UTF-8, which a path or a rule may contain.
inline std::string to_text(const Json& report) {
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// Null for an empty text.
inline Json text_or_null(const std::string& text) { return text.empty() ? Json{} : Json(text); }

/// Null for QP 0, which RoCE does not have.
inline Json number_or_null(wire::Qpn qpn) { return qpn == wire::Qpn{} ? Json{} : Json(raw(qpn)); }

template <typename Duration>
double in_seconds(Duration duration) {
  return std::chrono::duration<double>{duration}.count();
}

}  // namespace rocemu::daemon
