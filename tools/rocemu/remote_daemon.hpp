// A running daemon, as the commands that look at it or steer it see it.
#pragma once

#include "emulator/os/control_client.hpp"
#include "emulator/os/json.hpp"
#include "tools/rocemu/admin_options.hpp"

namespace rocemu::command {

class RemoteDaemon : public os::ControlClient {
 public:
  /// Throws if there is no daemon, or it has no such device.
  explicit RemoteDaemon(const AdminCommand& selection);

  /// That of the selected device, or zero.
  std::uint64_t guid() const { return guid_; }
  /// Narrowed to the selection, where the subject allows.
  Json report(abi::Report::Subject subject);
  /// For a request whose reply carries one descriptor.
  template <abi::Request Request>
  os::UniqueFd open(const Request& request) {
    os::UniqueFd descriptor;
    call(request, {}, {&descriptor, 1});
    return descriptor;
  }

 private:
  std::uint64_t guid_ = 0;
  std::uint32_t qpn_;
};

/// The records in a trace's next message. Nothing once the daemon is gone, or with `MSG_DONTWAIT` and EAGAIN
/// if none waits.
std::optional<std::vector<Json>> read_trace(const os::UniqueFd& socket, int flags = 0);

/// Without the quotes of a string.
inline std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}
/// As QP numbers and PSNs are written.
std::string in_hex(const Json& number);
/// The local time of day, from seconds since the epoch.
std::string time_of_day(const Json& seconds);

/// A report lists only so many.
void warn_of_unlisted_qps(const Json& report);

/// To standard output, at once. Throws if that fails.
void print(const std::string& text);
inline void print_json(const Json& report) { print(report.dump(2) + '\n'); }

}  // namespace rocemu::command
