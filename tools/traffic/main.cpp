// rocemu-traffic: any mix of RDMA operations between two programs, with every byte verified.
#include <array>

#include "tools/common/program.hpp"
#include "tools/traffic/roles.hpp"

namespace rocemu::clients::traffic {
namespace {

constexpr std::array kOperands{"server"};
constexpr auto kOptions = std::to_array<OptionSpec>({
    {"bind", "ADDRESS", "the local address (default: any)"},
    {"port,p", "PORT", "the server's rdma_cm port (default: 18600)"},
    {"timeout", "SECONDS", "give up after this long without progress (default: 30)"},
    {"transport", "NAME", "rc, uc or ud (default: rc)"},
    {"mix", "LIST",
     "operations with optional weights, as in write:3,read. They are send, send-imm, write, write-imm, read, "
     "compare-swap and fetch-add (default: all that the transport has)"},
    {"size", "LIST", "sizes and ranges in bytes, as in 0,64,1K-2M (default: 0-16K; on ud, 0-1K)"},
    {"qps", "N", "QPs (default: 1)"},
    {"depth", "N", "requests in flight on each QP (default: 16)"},
    {"sge", "N", "segments in each request (default: 1)"},
    {"inline", "BYTES", "post sends and writes up to this size inline (default: 0)"},
    {"count", "N", "messages on each QP (default: 1000)"},
    {"duration", "SECONDS", "run this long instead, or until SIGINT or SIGTERM"},
    {"seed", "N", "the same seed gives the same messages (default: 1)"},
    {"ack-timeout", "N", "RC retries after 4.096 us * 2^N (default: rdma_cm's choice)"},
    {"allow-loss", nullptr, "count lost UC and UD messages, but do not fail for them"},
});

void run(const Options& options) {
  const auto port = static_cast<std::uint16_t>(options.number("port", {1, UINT16_MAX}, "18600"));
  if (options.has("server")) return run_client(options, port);
  for (const std::string& name : options.names()) {
    if (name != "bind" && name != "port" && name != "timeout" && name != "json") {
      throw UsageError{"--" + name + " is for the client, which also takes the server's address"};
    }
  }
  run_server(options, port);
}

constexpr Program kProgram{
    .name = "rocemu-traffic",
    .synopsis =
        "Run a mix of RDMA operations, and verify every byte, immediate and atomic result.\n\n"
        "Usage: rocemu-traffic [--bind ADDRESS] [--port PORT] [--timeout SECONDS] [--json]   serve one "
        "client\n"
        "       rocemu-traffic [OPTIONS] SERVER_ADDRESS                                      be that "
        "client\n",
    .example =
        "  rocemu-traffic &\n"
        "  rocemu-traffic --mix write:3,read,fetch-add --size 0-64K --qps 8 127.77.0.1\n",
    .operands = kOperands,
    .options = kOptions,
    .run = run};

}  // namespace
}  // namespace rocemu::clients::traffic

int main(int argc, char** argv) {
  return rocemu::clients::run_program(rocemu::clients::traffic::kProgram, argc, argv);
}
