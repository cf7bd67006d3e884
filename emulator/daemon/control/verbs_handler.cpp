#include "emulator/daemon/control/verbs_handler.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <array>
#include <optional>
#include <string>

#include "emulator/daemon/control/control_connection.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::daemon {
namespace {

/// The device's own context serves these alone.
using DeviceRequests =
    RequestSet<abi::QueryPort, abi::AllocPd, abi::RegisterMr, abi::ReregisterMr, abi::WatchMr,
               abi::LocateOnDemand, abi::AllocMw, abi::AllocateDeviceMemory, abi::CreateCq, abi::ResizeCq,
               abi::ModerateCq, abi::CreateSrq, abi::ResizeSrq, abi::ArmSrq, abi::QuerySrq, abi::CreateQp,
               abi::OpenQp, abi::QueryQp, abi::AttachToGroup, abi::DetachFromGroup, abi::CreateWq,
               abi::ModifyWq, abi::CreateIndirectionTable, abi::CreateRssQp, abi::CreateFlowCounters,
               abi::ReadFlowCounters, abi::CreateFlow>;
/// These also concern the client's sockets, its rings, or the monitor.
using ClientRequests =
    RequestSet<abi::GetArena, abi::CreateChannel, abi::ModifyQp, abi::CreateAh, abi::Destroy>;
using FileRequests = RequestSet<abi::OpenDevice, abi::OpenXrcDomain, abi::MapMr>;

/// Nothing for a message of another type or size.
template <abi::Request Request>
std::optional<Request> as_request(Bytes message) {
  constexpr std::size_t kHeaderSize = sizeof(abi::RequestHeader);
  if (message.size() != kHeaderSize + sizeof(Request) ||
      decode<abi::RequestHeader>(message.first(kHeaderSize)).type != Request::kType)
    return std::nullopt;
  return decode<Request>(message.subspan(kHeaderSize));
}

os::UniqueFd open_again(const os::UniqueFd& file, int flags, const char* complaint) {
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  return os::UniqueFd{os::checked(open(path.c_str(), flags | O_CLOEXEC), complaint)};
}

device::SharedFile::Identity identity_of(const os::UniqueFd& file) {
  struct statx status{};
  os::checked(statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &status),
              "cannot look at the XRC domain's file");
  return {std::uint64_t{status.stx_dev_major} << 32U | status.stx_dev_minor, status.stx_ino};
}

}  // namespace

bool VerbsHandler::serve(const ControlRequest& request) {
  return DeviceRequests::visit(request,
                               [this](const auto& body) { socket_.reply(opened().context().serve(body)); }) ||
         ClientRequests::visit(request, [this](const auto& body) { handle(body); }) ||
         FileRequests::visit(request, [&](const auto& body) { handle(body, request.passed); });
}

ClientContext& VerbsHandler::opened() const {
  if (!context_) throw abi::ErrnoError{EINVAL, "this connection has no device open"};
  return *context_;
}

// Hardware acts on a doorbell at once, and has its ACK before the program can make a system call. So programs
// post and then disconnect with no wait in between. Here the packet takes one turn, and its ACK the next. A
// request waits no longer than that, or a busy thread or a dead peer could starve it.
bool VerbsHandler::defers(Bytes message) {
  constexpr unsigned kTurnsOfRoundTrip = 2;
  const bool waits = context_ && ((turns_deferred_ == 0 && context_->doorbell().is_ringing()) ||
                                  (turns_deferred_ < kTurnsOfRoundTrip && stops_busy_qp(message)));
  turns_deferred_ = waits ? turns_deferred_ + 1 : 0;
  return waits;
}

bool VerbsHandler::stops_busy_qp(Bytes message) const {
  abi::Handle qp = abi::Handle::kNone;
  if (const auto modify = as_request<abi::ModifyQp>(message); modify && stops_qp(*modify)) qp = modify->qp;
  if (const auto destroy = as_request<abi::Destroy>(message)) qp = destroy->object;
  const transport::QueuePair* pair = context_->context().find_qp(qp);
  return pair != nullptr && pair->requester().value_or(transport::RequesterView{}).outstanding_packets > 0;
}

void VerbsHandler::handle(const abi::GetArena& request) {
  socket_.reply_with_descriptor(opened().arena(request.arena));
}

void VerbsHandler::handle(const abi::CreateChannel& /*request*/) {
  const abi::Created created{opened().create_channel()};
  socket_.reply(created, std::array{opened().channel(created.handle).get()});
}

void VerbsHandler::handle(const abi::ModifyQp& request) {
  opened().modify_qp(request);
  socket_.reply(abi::Done{});
}

void VerbsHandler::handle(const abi::CreateAh& request) {
  socket_.reply(opened().create_address_handle(request));
}

void VerbsHandler::handle(const abi::Destroy& request) {
  opened().destroy(request);
  socket_.reply(abi::Done{});
}

// A process that is outside the daemon's pid namespace has no id here, and its contexts stay apart.
void VerbsHandler::share_waiters() const {
  const ClientIdentity& owner = context_->owner();
  for (const auto& [number, connection] : services_.connections) {
    const ClientContext* other = connection.client_context();
    if (other != nullptr && other != context_.get() && owner.pid != 0 && other->owner().pid == owner.pid)
      return context_->share_waiters_with(*other);
  }
}

void VerbsHandler::handle(const abi::OpenDevice& request, const SharedDescriptors& passed) {
  if (context_) throw abi::ErrnoError{EINVAL, "this connection already has a device open"};
  require_descriptor(passed, "opening a device");

  struct ProcessFacts {
    std::shared_ptr<const DirectAccess> direct;
    Ancestry ancestry;
  };
  const auto look_up = [socket = socket_.descriptor(), process = Process{socket_.client()}, passed, request,
                        of_nodes = services_.cluster->namespace_names()] {
    const os::UniqueFd& memory = passed->descriptors.front();
    ProcessMemory::check(memory);
    return ProcessFacts{DirectAccess::offer(*socket, memory, request.identity_page, of_nodes),
                        ancestry_of(process)};
  };
  socket_.run_blocking(look_up, [this, passed, request](const ProcessFacts& found) {
    device::Device& device = find_device(services_.adapters, request.guid);
    socket_.set_ancestry(found.ancestry);
    context_ = std::make_unique<ClientContext>(
        request, device, ProcessMemory{std::move(passed->descriptors.front()), found.direct},
        socket_.client(), poller_for(services_.adapters, device, services_.poller), services_.blocking_calls,
        services_.monitor, services_.mappings);
    share_waiters();
    os::log(os::LogLevel::kDebug,
            fmt::format("{}: process {} attached", device.name(), socket_.client().pid));
    const abi::OpenDevice::Reply facts{
        .limits = device.limits(),
        .pkeys = device.port().pkey_table(),
        .port_count = static_cast<std::uint16_t>(device.ports().size()),
        .moves_private_pages = static_cast<std::uint16_t>(services_.maps_private)};
    const os::UniqueFd doorbell = context_->take_doorbell_file();
    socket_.reply(facts, std::array{doorbell.get(), context_->wake_up().get(),
                                    context_->channel(abi::Handle::kNone).get()});
  });
}

void VerbsHandler::handle(const abi::OpenXrcDomain& request, const SharedDescriptors& passed) {
  device::Context& context = opened().context();
  if (!passed) return socket_.reply(context.serve(request));
  require_descriptor(passed, "sharing an XRC domain");
  // The last close of a file that has been removed frees its blocks, which can take long.
  const std::shared_ptr<os::UniqueFd> pin = services_.blocking_calls.adopt(socket_.client(), os::UniqueFd{});
  const auto look_up = [passed, pin] {
    // Keeping the client's own descriptor would keep the client's locks on the file alive.
    *pin = open_again(passed->descriptors.front(), O_PATH, "cannot look at the XRC domain's file");
    return identity_of(*pin);
  };
  socket_.run_blocking(look_up, [this, &context, request, pin](const device::SharedFile::Identity& identity) {
    socket_.reply(context.serve(request, device::SharedFile{identity, pin}));
  });
}

void VerbsHandler::handle(const abi::MapMr& request, const SharedDescriptors& passed) {
  require_descriptor(passed, "mapping a region");
  const auto map = [this, passed, request](bool /*was_opened*/) {
    opened().map_mr(request, passed->descriptors.back());
    socket_.reply(abi::Done{});
  };
  // A client passes an O_PATH descriptor to avoid opening the file itself, since closing it again would drop
  // the client's locks on that file.
  if ((fcntl(passed->descriptors.front().get(), F_GETFL) & O_PATH) == 0) return map(false);
  const auto open_file = [direct = opened().memory().direct_access(), passed, request] {
    if (!direct || !direct->is_as_privileged())
      throw abi::ErrnoError{EACCES, "the daemon opens files only for a client with its own privileges"};
    const int mode = (request.is_writable != 0 ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_NOCTTY;
    passed->descriptors.push_back(
        open_again(passed->descriptors.front(), mode, "cannot open the region's file"));
    return true;
  };
  socket_.run_blocking(open_file, map);
}

}  // namespace rocemu::daemon
