// `rocemu-agent`, which works the peer's verbs for `rocemu conform`. It serves one tester at a time.
#include <fmt/format.h>
#include <netinet/tcp.h>

#include "emulator/os/unique_fd.hpp"
#include "tools/agent/requests.hpp"
#include "tools/common/program.hpp"

namespace rocemu::clients::agent {
namespace {

constexpr std::size_t kLongestRequest = 1 << 20;
constexpr std::array kOperands{"listen"};
constexpr std::array kOptions{
    OptionSpec{"listen", "ADDRESS", "the same as giving the address alone (default: 127.0.0.1)"},
    OptionSpec{"port,p", "PORT", "the TCP port, or 0 for any (default: 18791)"},
    OptionSpec{"once", nullptr, "exit when the first tester has left"},
};

void set_option(const os::UniqueFd& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

os::UniqueFd open_listener(const Options& options) {
  const std::string host = options.text("listen", "127.0.0.1");
  Address address{host, static_cast<std::uint16_t>(options.number("port", {0, UINT16_MAX}, "18791"))};
  os::UniqueFd listener{socket(address.raw()->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  socklen_t size = sizeof(sockaddr_storage);
  if (bind(listener.get(), address.raw(), size) != 0 || listen(listener.get(), 4) != 0 ||
      getsockname(listener.get(), address.raw(), &size) != 0)
    throw UsageError{
        fmt::format("cannot listen on {}: {}", address.name(), std::generic_category().message(errno))};
  // The port is in the same place for both IP versions.
  const std::uint16_t port = ntohs(reinterpret_cast<const sockaddr_in*>(address.raw())->sin_port);
  if (options.has("json"))
    std::cout << Json{{"address", host}, {"port", port}} << '\n' << std::flush;
  else
    say(fmt::format("listening on {} port {}", host, port));
  return listener;
}

void serve_tester(const os::UniqueFd& connection) {
  set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  // A tester whose host has vanished must not keep the next one waiting.
  set_option(connection, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(connection, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(connection, IPPROTO_TCP, TCP_KEEPINTVL, 5);
  AgentRequests requests;
  std::string input;
  std::array<char, 16384> block{};
  while (input.size() <= kLongestRequest) {
    const ssize_t size = recv(connection.get(), block.data(), block.size(), 0);
    if (size <= 0) return;
    input.append(block.data(), static_cast<std::size_t>(size));
    for (std::size_t end = 0; (end = input.find('\n')) != std::string::npos; input.erase(0, end + 1)) {
      const std::string answer = requests.answer(std::string_view{input}.substr(0, end));
      if (send(connection.get(), answer.data(), answer.size(), MSG_NOSIGNAL) != std::ssize(answer)) return;
    }
  }
  say("a tester has sent a line of more than 1 MiB, and is turned away");
}

void run(const Options& options) {
  try {
    open_device(0);
  } catch (const std::exception& error) {
    throw UsageError{error.what()};
  }
  const os::UniqueFd listener = open_listener(options);
  for (bool goes_on = true; goes_on;) {
    const os::UniqueFd connection{accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (!connection && (errno == EINTR || errno == ECONNABORTED)) continue;
    os::checked(connection.get(), "cannot accept a connection");
    serve_tester(connection);
    goes_on = !options.has("once");
  }
}

constexpr Program kProgram{
    .name = "rocemu-agent",
    .synopsis =
        "Make QPs and post work on this host's RDMA device, as `rocemu conform` asks.\n"
        "Whoever can reach its port can make the device send packets.\n\n"
        "Usage: rocemu-agent [OPTIONS] [ADDRESS]\n",
    .example = "  rocemu-agent 192.0.2.2\n",
    .operands = kOperands,
    .options = kOptions,
    .run = run};

}  // namespace
}  // namespace rocemu::clients::agent

int main(int argc, char** argv) {
  return rocemu::clients::run_program(rocemu::clients::agent::kProgram, argc, argv);
}
