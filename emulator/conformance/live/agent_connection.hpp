// The TCP connection to an agent, which carries one line of JSON each way for every request.
#pragma once

#include "emulator/conformance/live/live_port.hpp"
#include "emulator/os/json.hpp"
#include "emulator/os/unique_fd.hpp"

namespace rocemu::conformance {

class AgentConnection {
 public:
  /// Throws if no agent is there.
  AgentConnection(const std::string& host, std::uint16_t tcp_port, LivePort& port, Time patience);

  /// Throws `CaseSkip` or `CaseFailure` if the agent says that it could not do it, and a `std::runtime_error`
  /// if the agent is gone or makes no sense.
  Json call(const Json& request);
  [[noreturn]] void complain(std::string_view fault) const;

 private:
  std::string read_line();

  std::string name_;
  LivePort& port_;
  Time patience_;
  os::UniqueFd socket_;
};

}  // namespace rocemu::conformance
