// The requests that make things fail, or that show other clients' traffic.
#include <fmt/core.h>

#include <boost/algorithm/string.hpp>

#include "emulator/daemon/control/control_connection.hpp"

namespace rocemu::daemon {

void ControlConnection::require_operator(std::string_view deed) const {
  if (!is_operator(owner_.user))
    throw abi::ErrnoError{EACCES, fmt::format("only root and the user who started the daemon may {}", deed)};
}

void ControlConnection::steer(abi::RequestType type, Bytes body, const SharedPassed& passed) {
  require_operator("steer it");
  Adapters& adapters = services_.adapters;
  switch (type) {
    using enum abi::RequestType;
    case kAddRules: return add_rules(decode<abi::AddRules>(body));
    case kClearRules: return clear_rules(decode<abi::ClearRules>(body));
    case kStartCapture: return start_capture(decode<abi::StartCapture>(body), passed);
    case kStopCapture: return reply_with(services_.capture.stop());
    case kRemoveDevice: services_.remove(find_device(adapters, decode<abi::RemoveDevice>(body).guid)); break;
    case kSetLink: {
      const auto request = decode<abi::SetLink>(body);
      device::Device& device = find_device(adapters, request.guid);
      device.set_cut(device.port(request.port), request.is_up == 0);
      break;
    }
    default: {
      const auto request = decode<abi::KillQp>(body);
      device::Device& device = find_device(adapters, request.guid);
      type == kKillQp ? device.kill_qp(wire::Qpn{request.qpn}) : device.break_cq(wire::Qpn{request.qpn});
    }
  }
  reply_done();
}

void ControlConnection::add_rules(const abi::AddRules& request) {
  std::vector<std::string> texts;
  boost::split(texts, abi::text_in(request.rules), [](char c) { return c == '\n'; });
  reply(os::bytes_of(abi::AddRules::Reply{daemon::add_rules(services_.rules, texts, services_.adapters)}));
}

void ControlConnection::clear_rules(const abi::ClearRules& request) {
  if (request.id == 0) {
    services_.rules.clear();
  } else if (!services_.rules.remove(request.id)) {
    throw abi::ErrnoError{ENOENT,
                          fmt::format("there is no rule {}; `rocemu fault list` shows them", request.id)};
  }
  for (Adapter& adapter : services_.adapters) adapter.release_held_frames();
  reply_done();
}

void ControlConnection::open_trace(const abi::OpenTrace& request) {
  if (!request.kinds.empty()) require_operator("trace it");
  const std::string device = request.guid != 0 ? find_device(services_.adapters, request.guid).name() : "";
  reply_with(services_.monitor.open_trace(request, device, owner()));
}

// Whoever has a tap can speak for any QP of its device.
void ControlConnection::open_tap(const abi::OpenTap& request) {
  require_operator("send raw packets through it");
  auto [ours, theirs] = os::open_socket_pair();
  tap_ = std::make_unique<TapSocket>(services_.adapters, request, std::move(ours), services_.poller);
  reply(os::bytes_of(tap_->description()), std::array{theirs.get()});
}

}  // namespace rocemu::daemon
