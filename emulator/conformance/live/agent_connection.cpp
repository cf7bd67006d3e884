#include "emulator/conformance/live/agent_connection.hpp"

#include <netdb.h>
#include <netinet/tcp.h>

#include <thread>

#include "emulator/capture/report/markup.hpp"
#include "emulator/conformance/verdict.hpp"

namespace rocemu::conformance {
namespace {

constexpr std::chrono::seconds kLongestConnect{5};
/// An agent that has been started just before the tester needs a moment to listen.
constexpr std::chrono::seconds kLongestRefusal{3};
constexpr std::chrono::seconds kLongestAnswer{20};
constexpr std::size_t kLongestLine = 1 << 20;
constexpr std::size_t kLongestText = 300;

/// Returns nothing, with errno set, if none of the addresses takes a connection.
os::UniqueFd connect_to_any(const addrinfo* addresses) {
  for (const addrinfo* each = addresses; each != nullptr; each = each->ai_next) {
    os::UniqueFd connection{socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    const timeval limit{.tv_sec = kLongestConnect.count()};
    const int on = 1;
    setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(connection.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(connection.get(), each->ai_addr, each->ai_addrlen) == 0) return connection;
    if (errno == EINPROGRESS) errno = ETIMEDOUT;
  }
  return {};
}

std::string text_from_agent(const Json& value) {
  return report::printable(value.is_string() ? value.get<std::string>().substr(0, kLongestText) : "no text");
}

}  // namespace

AgentConnection::AgentConnection(const std::string& host, std::uint16_t tcp_port, LivePort& port,
                                 Time patience)
    : name_{fmt::format("{} port {}", host, tcp_port)}, port_{port}, patience_{patience} {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(tcp_port).c_str(), &hints, &found))
    throw std::runtime_error{fmt::format("cannot find the agent's host {}: {}", host, gai_strerror(error))};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses{found, freeaddrinfo};
  const auto deadline = std::chrono::steady_clock::now() + kLongestRefusal;
  while (!(socket_ = connect_to_any(addresses.get()))) {
    if (errno != ECONNREFUSED || std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error{
          fmt::format("no agent answers at {} ({}): start `rocemu-agent ADDRESS` on the peer's "
                      "host, or say where it is with --agent",
                      name_, std::generic_category().message(errno))};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
  }
}

void AgentConnection::complain(std::string_view fault) const {
  throw std::runtime_error{fmt::format("the agent at {} {}", name_, fault)};
}

std::string AgentConnection::read_line() {
  std::string line;
  const auto deadline = std::chrono::steady_clock::now() + kLongestAnswer;
  while (!line.ends_with('\n')) {
    const bool is_trickling = !line.empty() && std::chrono::steady_clock::now() > deadline + kLongestAnswer;
    if (is_trickling || !port_.await_readable(socket_.get(), kLongestAnswer, patience_))
      complain(fmt::format("has not answered for {} s: it is stuck, or serves another tester",
                           kLongestAnswer.count()));
    std::array<char, 16384> block{};
    const ssize_t size = recv(socket_.get(), block.data(), block.size(), 0);
    if (size <= 0) complain("has closed the connection");
    line.append(block.data(), static_cast<std::size_t>(size));
    if (line.size() > kLongestLine) complain("has sent a line of more than 1 MiB");
  }
  return line;
}

Json AgentConnection::call(const Json& request) {
  const std::string line = request.dump() + '\n';
  if (::send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line))
    complain("has closed the connection");
  const std::string name = request.at("op");
  // No answer nests deeply, and one that does would overflow the stack when it is copied.
  const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    return depth < 4;
  };
  Json answer = Json::parse(read_line(), is_shallow, /*allow_exceptions=*/false);
  if (!answer.is_object())
    complain(fmt::format("has answered `{}` with something other than a JSON object", name));
  if (answer.contains("unsupported"))
    throw CaseSkip{"the peer's host says: " + text_from_agent(answer["unsupported"])};
  if (answer.contains("error"))
    throw CaseFailure{fmt::format("the peer's host to carry out `{}`", name),
                      "the error: " + text_from_agent(answer["error"])};
  return answer;
}

}  // namespace rocemu::conformance
