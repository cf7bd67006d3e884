#include "emulator/host/control_server.hpp"

#include "emulator/abi/refusal.hpp"
#include "emulator/host/reports.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::host {
namespace {

/// A client with 100,000 QPs must not stall the others when it exits.
constexpr std::size_t kObjectsFreedPerTurn = 256;

}  // namespace

ControlServer::ControlServer(std::string socket_path, Adapters& adapters, Poller& poller)
    : listener_{std::move(socket_path)},
      services_{.adapters = adapters,
                .poller = poller,
                .report = [this](abi::Report::Subject subject) { return report(subject); },
                .admits = [this](uid_t user) { return listener_.admits(user); }},
      watch_{poller, listener_.socket(), EPOLLIN, [this] { accept(); }} {}

void ControlServer::accept() {
  try {
    if (os::UniqueFd socket = listener_.accept()) connections_.emplace_back(std::move(socket), services_);
  } catch (const std::exception& error) {
    os::log(os::LogLevel::kWarn, std::string{"a client is turned away: "} + error.what());
  }
}

bool ControlServer::clean_up() {
  const auto ended = std::ranges::find_if(connections_, &Connection::has_ended);
  if (ended == connections_.end()) return false;
  if (ended->dismantle(kObjectsFreedPerTurn)) connections_.erase(ended);
  return true;
}

std::string ControlServer::report(abi::Report::Subject subject) const {
  if (subject == abi::Report::Subject::kCounters) return counters_report(services_.adapters);
  if (subject != abi::Report::Subject::kStatus) throw abi::Refusal{EINVAL, "no such report"};
  std::vector<const Attachment*> clients;
  for_each_attachment([&](const Attachment& attachment) { clients.push_back(&attachment); });
  return status_report(listener_.path(), services_.adapters, clients);
}

}  // namespace rocemu::host
