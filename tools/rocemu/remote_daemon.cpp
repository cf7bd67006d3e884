#include "tools/rocemu/remote_daemon.hpp"

#include <fmt/chrono.h>

#include <cstdio>
#include <ctime>
#include <sstream>

#include "emulator/os/log.hpp"
#include "emulator/os/placement.hpp"
#include "emulator/os/shared_memory.hpp"

namespace rocemu::command {

abi::FindDevices::Reply find_devices(os::ControlClient& daemon, const std::string& socket,
                                     const std::string& name) {
  return daemon.call(
      abi::FindDevices{.name = abi::field_with<abi::Selector>(name), .view = own_view_of(socket)});
}

abi::Selector own_view_of(const std::string& socket) {
  return socket == os::socket_path_from_environment() ? os::own_view() : abi::Selector{};
}

RemoteDaemon::RemoteDaemon(const AdminCommand& selection)
    : ControlClient{selection.socket}, qpn_{selection.qpn} {
  if (selection.device.empty()) return;
  const abi::FindDevices::Reply found = find_devices(*this, selection.socket, selection.device);
  if (found.count != 1)
    throw UsageError{
        fmt::format("the node '{}' has {} devices: name one device", selection.device, found.count)};
  guid_ = found.guids.front();
}

Json RemoteDaemon::report(abi::Report::Subject subject) {
  const os::Mapping mapping{open(abi::Report{.subject = subject, .qpn = qpn_, .guid = guid_})};
  return Json::parse(std::string_view{reinterpret_cast<const char*>(mapping.data()), mapping.size()});
}

std::optional<std::vector<Json>> read_trace(const os::UniqueFd& socket, int flags) {
  std::string message(abi::kMaxTraceMessage, '\0');
  ssize_t size = -1;
  for (errno = EINTR; size < 0 && errno == EINTR;)
    size = recv(socket.get(), message.data(), message.size(), flags);
  if (size == 0) errno = 0;
  if (size <= 0) return std::nullopt;
  std::istringstream lines{message.substr(0, static_cast<std::size_t>(size))};
  std::vector<Json> records;
  for (std::string line; std::getline(lines, line);) records.push_back(Json::parse(line));
  return records;
}

std::string in_hex(const Json& number) { return fmt::format("{:#08x}", number.get<unsigned>()); }

std::string time_of_day(const Json& seconds) {
  const auto microseconds = static_cast<std::int64_t>(seconds.get<double>() * 1e6);
  return fmt::format("{:%T}.{:06}", fmt::localtime(static_cast<std::time_t>(microseconds / 1'000'000)),
                     microseconds % 1'000'000);
}

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    os::throw_errno("cannot write the output");
}

void warn_of_unlisted_qps(const Json& report) {
  if (const std::size_t more = report.value("unlisted", 0U); more > 0)
    os::log(os::LogLevel::kWarn, fmt::format("{} more QPs are left out: name a device, or a QP", more));
}

}  // namespace rocemu::command
