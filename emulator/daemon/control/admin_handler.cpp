#include "emulator/daemon/control/admin_handler.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <boost/algorithm/string.hpp>
#include <string>
#include <vector>

#include "emulator/daemon/device_lookup.hpp"

namespace rocemu::daemon {
namespace {

using ChangeRequests = RequestSet<abi::KillQp, abi::BreakCq, abi::RemoveDevice, abi::SetLink, abi::AddRules,
                                  abi::ClearRules, abi::StopCapture, abi::AddDevice>;
using StreamRequests = RequestSet<abi::OpenTrace, abi::OpenTap, abi::OpenNode>;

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
  // A node's cable outlasts its device, and the next device with that address finds it as it was left.
  const auto on_node = std::ranges::find_if(services_.adapters, [&](const Adapter& each) {
    return each.device.guid() == request.guid && !each.spec.node.empty();
  });
  const bool is_on_node = on_node != services_.adapters.end();
  device::Device& device = is_on_node ? on_node->device : find_device(services_.adapters, request.guid);
  device.set_cut(device.port(request.port), request.is_up == 0);
  if (!is_on_node) return socket_.reply(abi::Done{});
  const auto cut_tcp_too = [cluster = services_.cluster, spec = on_node->spec, is_up = request.is_up != 0] {
    cluster->set_link(spec, is_up);
    return abi::Done{};
  };
  socket_.run_blocking(cut_tcp_too, [this](abi::Done done) { socket_.reply(done); });
}

void AdminHandler::handle(const abi::AddDevice& request) {
  const std::string_view selector = abi::text_in(request.view);
  const device::DeviceView view = view_of(services_.adapters, selector);
  if (!view.device.empty())
    throw abi::ErrnoError{EPERM,
                          fmt::format("this process sees only {}, so it cannot add a device", view.device)};
  DeviceSpec spec{.name = std::string{abi::text_in(request.name)},
                  .node = std::string{selector},
                  .interface = std::string{abi::text_in(request.interface)}};
  for (const std::string& name : {spec.name, spec.interface}) {
    if (const std::string_view fault = abi::fault_in_name(name); !fault.empty())
      throw abi::ErrnoError{EINVAL, fmt::format("the name '{}' {}", name, fault)};
  }
  if (services_.cluster->hosts().contains(spec.name))
    throw abi::ErrnoError{EEXIST, fmt::format("a node is called {}", spec.name)};
  for (const abi::Gid& gid : request.addresses) {
    const wire::IpAddress address{gid};
    if (gid != abi::Gid{} && !address.is_multicast())
      spec.addresses.push_back({address, static_cast<unsigned>(8 * address.bytes().size())});
  }
  if (spec.addresses.empty())
    throw abi::ErrnoError{
        EADDRNOTAVAIL,
        fmt::format("{} has no address yet, and the device takes them only as it is made", spec.interface)};

  socket_.pause();
  services_.add(std::move(spec), [this, alive = socket_.lifetime()](const std::exception_ptr& failure) {
    if (alive.expired()) return;
    socket_.resume();
    socket_.reply_if_throws([&] { failure ? std::rethrow_exception(failure) : socket_.reply(abi::Done{}); });
  });
}

void AdminHandler::handle(const abi::OpenNode& request) {
  require_operator("enter its nodes");
  const auto host = services_.cluster->hosts().find(abi::text_in(request.node));
  if (host == services_.cluster->hosts().end()) throw abi::ErrnoError{ENODEV, "the daemon has no such node"};
  std::array<int, abi::kNodeNamespaces.size()> descriptors{};
  std::ranges::transform(host->second.namespaces, descriptors.begin(), &os::UniqueFd::get);
  socket_.reply(abi::Done{}, descriptors);
}

void AdminHandler::handle(const abi::AddRules& request) {
  std::vector<std::string> texts;
  boost::split(texts, abi::text_in(request.rules), [](char c) { return c == '\n'; });
  const std::uint32_t first_id = add_rules(services_.rules, texts, services_.adapters,
                                           view_of(services_.adapters, abi::text_in(request.view)).node);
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
