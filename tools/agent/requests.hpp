// The requests of one tester, in the protocol of docs/reference/agent.md.
#pragma once

#include "emulator/os/json.hpp"
#include "tools/agent/cm_side.hpp"

namespace rocemu::clients::agent {

class AgentRequests {
 public:
  /// Takes one line of any content, and returns the line that answers it.
  std::string answer(std::string_view line);

 private:
  Json serve(const Json& request);
  Json hello(const Json& request);
  Json reset();
  Json create_qp(const Json& request);
  Json post(const Json& request);
  Json poll();
  Json serve_memory(const std::string& name, const Json& request);
  Json serve_cm(const std::string& name, const Json& request);

  const TestedDevice& device() const;
  Workspace& workspace();
  std::span<std::byte> range_in(const Json& request);

  std::optional<TestedDevice> device_;
  std::optional<Workspace> workspace_;
  std::optional<CmSide> cm_;
};

}  // namespace rocemu::clients::agent
