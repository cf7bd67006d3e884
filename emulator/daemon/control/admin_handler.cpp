#include "emulator/daemon/control/admin_handler.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <boost/algorithm/string.hpp>
#include <string>
#include <vector>

namespace rocemu::daemon {
namespace {

using ChangeRequests = RequestSet<abi::KillQp, abi::BreakCq, abi::RemoveDevice, abi::SetLink, abi::AddRules,
                                  abi::ClearRules, abi::StopCapture>;
using StreamRequests = RequestSet<abi::OpenTrace, abi::OpenTap>;

}  // namespace

bool AdminHandler::serve(const ControlRequest& request) {
  const bool starts_capture = request.type == abi::RequestType::kStartCapture;
  if (starts_capture || ChangeRequests::contains(request.type)) require_operator("change it");
  if (starts_capture) {
    start_capture(decode<abi::StartCapture>(request.body), request.passed);
    return true;
  }
  const auto handle_body = [this](const auto& body) { handle(body); };
  return ChangeRequests::visit(request, handle_body) || StreamRequests::visit(request, handle_body);
}

void AdminHandler::require_operator(std::string_view action) const {
  if (!is_operator(socket_.client().user))
    throw abi::ErrnoError{EACCES,
                          fmt::format("only root and the user who started the daemon may {}", action)};
}

void AdminHandler::handle(const abi::KillQp& request) {
  find_device(services_.adapters, request.guid).kill_qp(wire::Qpn{request.qpn});
  socket_.reply(abi::Done{});
}

void AdminHandler::handle(const abi::BreakCq& request) {
  find_device(services_.adapters, request.guid).break_cq(wire::Qpn{request.qpn});
  socket_.reply(abi::Done{});
}

void AdminHandler::handle(const abi::RemoveDevice& request) {
  services_.remove(find_device(services_.adapters, request.guid));
  socket_.reply(abi::Done{});
}

void AdminHandler::handle(const abi::SetLink& request) {
  device::Device& device = find_device(services_.adapters, request.guid);
  device.set_cut(device.port(request.port), request.is_up == 0);
  socket_.reply(abi::Done{});
}

void AdminHandler::handle(const abi::AddRules& request) {
  std::vector<std::string> texts;
  boost::split(texts, abi::text_in(request.rules), [](char c) { return c == '\n'; });
  const std::uint32_t first_id = add_rules(services_.rules, texts, services_.adapters);
  services_.call_rules.publish();
  socket_.reply(abi::AddRules::Reply{first_id});
}

void AdminHandler::handle(const abi::ClearRules& request) {
  if (request.id == 0) {
    services_.rules.clear();
  } else if (!services_.rules.remove(request.id)) {
    throw abi::ErrnoError{ENOENT,
                          fmt::format("there is no rule {}; `rocemu fault list` shows them", request.id)};
  }
  services_.call_rules.publish();
  for (Adapter& adapter : services_.adapters) adapter.release_held_frames();
  socket_.reply(abi::Done{});
}

void AdminHandler::handle(const abi::OpenTrace& request) {
  if (!request.kinds.empty()) require_operator("trace it");
  const std::string device = request.guid != 0 ? find_device(services_.adapters, request.guid).name() : "";
  socket_.reply_with_descriptor(services_.monitor.open_trace(request, device, socket_.client()));
}

// A tap can send packets in the name of any QP of its device.
void AdminHandler::handle(const abi::OpenTap& request) {
  require_operator("send raw packets through it");
  auto [ours, theirs] = os::open_socket_pair();
  tap_ = std::make_unique<TapSocket>(services_.adapters, request, std::move(ours), services_.poller);
  socket_.reply(tap_->description(), std::array{theirs.get()});
}

void AdminHandler::start_capture(const abi::StartCapture& request, const SharedDescriptors& passed) {
  require_descriptor(passed, "starting a capture");
  services_.capture.check_idle();
  // The result is ignored: truncating fails for a pipe, which is empty anyway.
  socket_.run_blocking([passed] { return ftruncate(passed->descriptors.front().get(), 0); },
                       [this, passed, path = std::string{abi::text_in(request.path)}](int /*result*/) {
                         services_.capture.start(path, &passed->descriptors.front());
                         socket_.reply(abi::Done{});
                       });
}

void AdminHandler::handle(const abi::StopCapture& /*request*/) {
  socket_.reply_with_descriptor(services_.capture.stop());
}

}  // namespace rocemu::daemon
