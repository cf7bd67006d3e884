#include "emulator/daemon/control/control_connection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "emulator/abi/errno_error.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::daemon {
namespace {

/// The daemon may need new descriptors for these. Those that make a ring can need a new arena.
using DescriptorRequests =
    RequestSet<abi::OpenDevice, abi::CreateChannel, abi::OpenCmChannel, abi::OpenXrcDomain, abi::OpenTrace,
               abi::OpenTap, abi::CreateCq, abi::ResizeCq, abi::CreateSrq, abi::ResizeSrq, abi::CreateQp>;

}  // namespace

ControlConnection::ControlConnection(std::shared_ptr<const os::UniqueFd> socket, ClientIdentity client,
                                     const ControlServices& services)
    : services_{services},
      socket_{std::move(socket), std::move(client), *this, services.poller, services.blocking_calls} {}

void ControlConnection::receive(Bytes message, const SharedDescriptors& passed) {
  const auto header =
      decode<abi::RequestHeader>(message.first(std::min(message.size(), sizeof(abi::RequestHeader))));
  if (header.version != abi::kVersion) {
    throw abi::ErrnoError{EPROTO, fmt::format("the client has ring version {}, and the daemon has {}",
                                              header.version, abi::kVersion)};
  }
  if (header.type == abi::RequestType::kShowKey)
    has_shown_key_ = abi::opens(decode<abi::ShowKey>(message.subspan(sizeof header)).key, services_.key);
  if (!has_shown_key_ && !services_.admits(owner().user))
    throw abi::ErrnoError{EACCES, "this daemon serves only the user who started it"};
  if (header.type == abi::RequestType::kShowKey) return socket_.reply(abi::Done{});
  if (DescriptorRequests::contains(header.type)) services_.require_room(owner(), descriptors_held());
  if (header.type == abi::RequestType::kCloseDevice) {
    end();
    return socket_.reply(abi::Done{});
  }
  const ControlRequest request{.type = header.type, .body = message.subspan(sizeof header), .passed = passed};
  if (verbs_.serve(request) || cm_.serve(request) || queries_.serve(request) || run_.serve(request) ||
      admin_.serve(request))
    return;
  throw abi::ErrnoError{EPROTO, "no such control message"};
}

std::size_t ControlConnection::descriptors_held() const {
  if (!socket_.is_open()) return 0;
  constexpr std::size_t kOwnSocket = 1;
  return kOwnSocket + admin_.descriptors_held() + cm().descriptors_held() +
         (had_device() ? verbs_.context()->descriptors_held() : 0);
}

void ControlConnection::end() {
  cm_.client().close_all();
  admin_.close_tap();
  ClientContext* context = client_context();
  socket_.close();
  if (context == nullptr) return;
  context->revoke();
  os::log(os::LogLevel::kDebug,
          fmt::format("{}: process {} left", context->context().device().name(), owner().pid));
}

bool ControlConnection::awaits_examination() const {
  const ClientContext* context = verbs_.context();
  return context != nullptr && context->memory().is_gone() && !context->is_examined();
}

void ControlConnection::examine(std::size_t budget) {
  end();
  verbs_.context()->examine(budget);
}

bool ControlConnection::has_leftovers() const {
  return !socket_.is_open() || cm().has_closed_channels() ||
         (had_device() && verbs_.context()->has_pages_to_return());
}

bool ControlConnection::dismantle(std::size_t budget) {
  if (!cm_.client().dismantle(budget)) return false;
  ClientContext* context = verbs_.context();
  if (!socket_.is_open()) return context == nullptr || context->dismantle(budget);
  if (context != nullptr && context->has_pages_to_return()) context->return_some_pages();
  return false;
}

}  // namespace rocemu::daemon
