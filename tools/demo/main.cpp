// The program behind `rocemu demo`. It is an ordinary verbs program, linked against the stock libibverbs.
#include <fmt/format.h>
#include <sys/wait.h>

#include <array>
#include <exception>
#include <nlohmann/json.hpp>

#include "emulator/os/log.hpp"
#include "emulator/os/socket.hpp"
#include "tools/common/plain_verbs.hpp"
#include "tools/demo/test_case.hpp"

namespace rocemu::demo {
namespace {

constexpr int kExitWrongResult = 1;

constexpr std::array<TestCase, 13> kTestCases{{
    {"RC", "send", IBV_QPT_RC, IBV_WR_SEND},
    {"RC", "send with immediate", IBV_QPT_RC, IBV_WR_SEND_WITH_IMM},
    {"RC", "write", IBV_QPT_RC, IBV_WR_RDMA_WRITE},
    {"RC", "write with immediate", IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM},
    {"RC", "read", IBV_QPT_RC, IBV_WR_RDMA_READ},
    {"RC", "compare and swap", IBV_QPT_RC, IBV_WR_ATOMIC_CMP_AND_SWP},
    {"RC", "fetch and add", IBV_QPT_RC, IBV_WR_ATOMIC_FETCH_AND_ADD},
    {"UC", "send", IBV_QPT_UC, IBV_WR_SEND},
    {"UC", "send with immediate", IBV_QPT_UC, IBV_WR_SEND_WITH_IMM},
    {"UC", "write", IBV_QPT_UC, IBV_WR_RDMA_WRITE},
    {"UC", "write with immediate", IBV_QPT_UC, IBV_WR_RDMA_WRITE_WITH_IMM},
    {"UD", "send", IBV_QPT_UD, IBV_WR_SEND},
    {"UD", "send with immediate", IBV_QPT_UD, IBV_WR_SEND_WITH_IMM},
}};

void respond(const os::UniqueFd& peer) {
  const auto device = clients::open_device(1);
  for (const TestCase& test : kTestCases) run_responder(test, device.get(), peer);
}

void request(const os::UniqueFd& peer, bool as_json) {
  const auto device = clients::open_device(0);
  nlohmann::ordered_json results;
  if (!as_json)
    fmt::print("{:<10} {:<21} {:>6} {:>8} {:>11}  data\n", "transport", "operation", "bytes", "Gb/s",
               "messages/s");
  for (const TestCase& test : kTestCases) {
    const Measurement measured = run_requester(test, device.get(), peer);
    const double rate = static_cast<double>(measured.messages) / measured.seconds;
    const double gbits = rate * static_cast<double>(measured.message_size) * 8e-9;
    results.push_back({{"transport", test.transport},
                       {"operation", test.operation},
                       {"message_bytes", measured.message_size},
                       {"messages", measured.messages},
                       {"gbit_per_second", gbits},
                       {"messages_per_second", rate}});
    if (as_json) continue;
    fmt::print("{:<10} {:<21} {:>6} {:>8.2f} {:>11.0f}  verified\n", test.transport, test.operation,
               measured.message_size, gbits, rate);
  }
  if (as_json) fmt::print("{}\n", nlohmann::ordered_json{{"results", results}}.dump(2));
}

int run(bool as_json) {
  auto [requester_end, responder_end] = os::open_socket_pair();
  const pid_t responder = os::checked(fork(), "cannot start the second process");
  (responder == 0 ? requester_end : responder_end).reset();
  if (responder == 0) {
    respond(responder_end);
    return 0;
  }
  request(requester_end, as_json);
  int status = 0;
  return waitpid(responder, &status, 0) == responder && status == 0 ? 0 : kExitWrongResult;
}

}  // namespace
}  // namespace rocemu::demo

int main(int argc, char** argv) {
  using namespace rocemu;
  try {
    return demo::run(argc > 1 && std::string_view{argv[1]} == "--json");
  } catch (const std::exception& error) {
    os::log(os::LogLevel::kError, std::string{"the demo failed: "} + error.what());
    return demo::kExitWrongResult;
  }
}
