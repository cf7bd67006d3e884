#include "emulator/client/common/call_rules.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/common/daemon_socket.hpp"
#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/common/run_reports.hpp"
#include "emulator/client/common/run_settings.hpp"
#include "emulator/os/control_client.hpp"

namespace rocemu::client {
namespace {

/// Another thread may be reading the list, so a new one takes the old one's address. The mapping is made
/// directly, because middleware hooks mmap() to learn that memory is going away.
const abi::RuledCalls* map_ruled_calls() {
  static constinit std::atomic<long> address = 0;
  os::UniqueFd file;
  os::ControlClient{daemon_socket()}.call(abi::OpenRuledCalls{}, {}, {&file, 1});
  const std::scoped_lock lock{process_mutex()};
  address = os::checked(syscall(SYS_mmap, address.load(), sizeof(abi::RuledCalls), PROT_READ,
                                MAP_SHARED | (address != 0 ? MAP_FIXED : 0), file.get(), 0),
                        "cannot map the daemon's rules");
  return std::bit_cast<const abi::RuledCalls*>(address.load());
}

const abi::RuledCalls& ruled_calls() {
  const abi::RuledCalls* calls = calls_to_judge.load();
  if (calls == nullptr) calls_to_judge = calls = map_ruled_calls();
  return *calls;
}

/// The program cannot choose what librdmacm does about a failure, so its calls are not worth a run each.
void list_call(std::string_view call) {
  using enum abi::ReportToRun::Topic;
  CallSite& site = CallSite::here();
  if (!site.is_inside_librdmacm() && site.is_first(kCall))
    send_to_run({.topic = kCall, .subject = std::string{call}, .first = {"called", &site}});
}

abi::JudgeCall::Reply ask_about_call(std::string_view call, std::uint64_t guid) try {
  using enum abi::ReportToRun::Topic;
  const NoCancellation no_cancellation;
  const std::optional<abi::CallIndex> index = abi::find_call(call);
  if (index && run_settings().has(abi::RunOption::kListCalls)) {
    list_call(call);
    return {};
  }
  if (!index || !ruled_calls().has(*index)) return {};

  CallSite& site = CallSite::here();
  // librdmacm probes the kernel with its own functions, and would swallow the failure of the first.
  if (site.is_inside_librdmacm() && call.starts_with("rdma_")) return {};
  const abi::JudgeCall::Reply reply = os::ControlClient{daemon_socket()}.call(
      abi::JudgeCall{.call = *index, .site = site.id(), .guid = guid});
  if (reply.error != 0 && site.is_first(kFailedCall))
    send_to_run({.topic = kFailedCall,
                 .number = static_cast<std::uint64_t>(reply.error),
                 .subject = std::string{call},
                 .first = {"called", &site}});
  return reply;
} catch (const std::exception&) {
  // With no daemon there are no rules, and the call itself says what is wrong.
  return {};
}

}  // namespace

int error_by_rule(std::string_view call, std::uint64_t guid) {
  const int errno_before = errno;
  const abi::JudgeCall::Reply reply = ask_about_call(call, guid);
  errno = errno_before;
  return reply.error != 0
             ? fail_call(call, reply.error, "fault rule " + std::to_string(reply.rule) + " says so")
             : 0;
}

}  // namespace rocemu::client
