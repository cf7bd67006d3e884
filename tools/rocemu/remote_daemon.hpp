// The connection over which a command queries or changes a running daemon, and helpers that print its JSON.
#pragma once

#include "emulator/abi/hosts.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/json.hpp"
#include "tools/rocemu/admin_options.hpp"

namespace rocemu::command {

/// What `rocemu on` has put in sight of this process, if that was of the daemon at `socket`.
abi::Selector own_view_of(const std::string& socket);

/// Looks up a device or a node. Throws with the choices if there is none.
abi::FindDevices::Reply find_devices(os::ControlClient& daemon, const std::string& socket,
                                     const std::string& name);

class RemoteDaemon : public os::ControlClient {
 public:
  /// Throws if there is no daemon, or it has no such device.
  explicit RemoteDaemon(const AdminCommand& selection);

  /// The GUID of the selected device, or zero if none is selected.
  std::uint64_t guid() const { return guid_; }
  /// Fetches a report, narrowed to the selected device and QP where the subject allows that.
  Json report(abi::Report::Subject subject);
  /// Makes a request whose reply carries one descriptor, and returns that.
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

/// Returns the records in a trace's next message, or nothing once the daemon is gone. With `MSG_DONTWAIT` it
/// also returns nothing if no message waits, and errno is then EAGAIN.
std::optional<std::vector<Json>> read_trace(const os::UniqueFd& socket, int flags = 0);

/// The value as text. A string has no quotes.
inline std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}
/// Six hexadecimal digits, which is how QP numbers and PSNs are shown.
std::string in_hex(const Json& number);
/// The local time of day, from seconds since the epoch.
std::string time_of_day(const Json& seconds);

/// Warns if the report has reached its limit and left QPs out.
void warn_of_unlisted_qps(const Json& report);

/// Writes to standard output, and flushes it. Throws if that fails.
void print(const std::string& text);
inline void print_json(const Json& report) { print(report.dump(2) + '\n'); }

}  // namespace rocemu::command
