// rocemu-rds: reliable datagrams in the wire format of Linux's RDS over RDMA.
#include "tools/rds/node.hpp"

namespace rocemu::clients::rds {
namespace {

constexpr std::array kOperands{"local", "remote"};
constexpr auto kOptions = std::to_array<OptionSpec>({
    {"port,p", "PORT", "our RDS port (default: 4000)"},
    {"peer-port", "PORT", "the peer's RDS port (default: the same)"},
    {"count", "N", "datagrams to send (default: 1000)"},
    {"duration", "SECONDS", "send for this long instead, or until SIGINT or SIGTERM"},
    {"size", "LIST", "sizes and ranges in bytes, up to 1M, as in 0,64,1K-8K (default: 0-10K)"},
    {"seed", "N", "the same seed gives the same sizes (default: 1)"},
    {"text", "TEXT", "send this instead of a numbered stream, and show as many datagrams from the peer"},
    {"timeout", "SECONDS", "give up after this long without progress (default: 30)"},
});

NodeSettings settings_from(const Options& options) {
  if (!options.has("remote")) throw UsageError{"give our address and the peer's; see `rocemu-rds --help`"};
  const Address local{options.text("local"), 0};
  const Address remote{options.text("remote"), 0};
  if (local.is_ipv6() != remote.is_ipv6()) throw UsageError{"one address is IPv4 and the other IPv6"};
  if (std::ranges::equal(local.ip(), remote.ip())) throw UsageError{"the two addresses must differ"};
  for (const Address& address : {local, remote}) {
    if (std::ranges::all_of(address.ip(), [](std::byte byte) { return byte == std::byte{}; })) {
      throw UsageError{"RDS needs the address of a device, not " + address.name()};
    }
  }
  const std::uint16_t cm_port = local.is_ipv6() ? kIpv6CmPort : kIpv4CmPort;
  // Linux keeps port 0 for pings, and port 1 for probes.
  const auto port = [&](const char* name) {
    return static_cast<std::uint16_t>(options.number(name, {2, UINT16_MAX}, options.text("port", "4000")));
  };
  return {local.with_port(cm_port),
          remote.with_port(cm_port),
          {port("port"), port("peer-port")},
          timeout_from(options)};
}

void run(const Options& options) {
  RdsNode node{settings_from(options), DatagramStream{options}};
  node.run();
  print_report(node.report(), options);
}

constexpr Program kProgram{.name = "rocemu-rds",
                           .synopsis =
                               "Exchange reliable datagrams as Linux's RDS over RDMA does, and verify them.\n"
                               "Both sides listen and connect, and they reconnect after a failure.\n\n"
                               "Usage: rocemu-rds [OPTIONS] OUR_ADDRESS PEER_ADDRESS\n",
                           .example =
                               "  rocemu-rds 127.77.0.1 127.77.0.2 &\n"
                               "  rocemu-rds --count 5000 --size 0-64K 127.77.0.2 127.77.0.1\n",
                           .operands = kOperands,
                           .options = kOptions,
                           .run = run};

}  // namespace
}  // namespace rocemu::clients::rds

int main(int argc, char** argv) {
  return rocemu::clients::run_program(rocemu::clients::rds::kProgram, argc, argv);
}
