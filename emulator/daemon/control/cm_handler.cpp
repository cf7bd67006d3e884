#include "emulator/daemon/control/cm_handler.hpp"

#include <array>

#include "emulator/abi/cm.hpp"
#include "emulator/daemon/device_lookup.hpp"

namespace rocemu::daemon {
namespace {

using IdRequests =
    RequestSet<abi::TakeCmEvent, abi::CreateCmId, abi::DestroyCmId, abi::MigrateCmId, abi::SetCmOption,
               abi::BindCmId, abi::Listen, abi::ResolveAddress, abi::ResolveRoute, abi::QueryCmId,
               abi::PlanQpState, abi::Connect, abi::Accept, abi::Reject, abi::NotifyEstablished,
               abi::Disconnect, abi::JoinGroup, abi::LeaveGroup, abi::WriteCmEvent>;

}  // namespace

bool CmHandler::serve(const ControlRequest& request) {
  if (request.type != abi::RequestType::kOpenCmChannel)
    return IdRequests::visit(request, [this](const auto& body) { socket_.reply(client_.serve(body)); });
  open_channel(decode<abi::OpenCmChannel>(request.body));
  return true;
}

void CmHandler::open_channel(const abi::OpenCmChannel& request) {
  const auto open = [this, request](const Ancestry& ancestry) {
    socket_.set_ancestry(ancestry);
    const auto [channel, client_end] =
        client_.open_channel(request, view_of(adapters_, abi::text_in(request.view)));
    socket_.reply(abi::OpenCmChannel::Reply{channel}, std::array{client_end.get()});
  };
  if (socket_.client().ancestry) return open(socket_.client().ancestry);
  socket_.run_blocking([process = Process{socket_.client()}] { return ancestry_of(process); }, open);
}

}  // namespace rocemu::daemon
