// The two ends of a run. On the control connection the client sends its "workload", the server its "buffers",
// the client its "end" and the server its "verdict". Either may send a "failure" instead.
#pragma once

#include "tools/options/options.hpp"

namespace rocemu::clients::traffic {

void run_client(const Options& options, std::uint16_t port);
/// Serves one client.
void run_server(const Options& options, std::uint16_t port);

}  // namespace rocemu::clients::traffic
