#include "emulator/host/connection.hpp"

#include <fmt/format.h>

#include <cstring>

#include "emulator/abi/refusal.hpp"
#include "emulator/host/listener.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::host {
namespace {

using abi::Refusal;
using abi::RequestType;
using os::bytes_of;

bool may_take_descriptors(RequestType type) {
  using enum RequestType;
  constexpr std::array kTypes{kOpenDevice, kCreateChannel, kOpenCmChannel, kOpenXrcDomain,
                              kOpenTrace,  kOpenTap,       kCreateCq,      kResizeCq,
                              kCreateSrq,  kResizeSrq,     kCreateQp};
  return std::ranges::find(kTypes, type) != kTypes.end();
}

}  // namespace

Connection::Connection(os::UniqueFd socket, const Services& services)
    : socket_{std::move(socket)},
      services_{services},
      peer_{os::peer_credentials(socket_)},
      cm_{services.cm, services.poller, services.monitor, owner()},
      watch_{services.poller, socket_, EPOLLIN, [this] { on_readable(); }} {}

void Connection::on_readable() {
  if (has_ended_ || lets_posted_work_go_first()) return;
  std::array<std::byte, abi::kMaxMessageSize> buffer;
  std::optional<os::Message> message = os::receive_message(socket_, buffer);
  if (!message && errno == EAGAIN) return;
  if (!message || message->bytes.empty()) {
    end();
    return;
  }
  try {
    dispatch(*message);
  } catch (const Refusal& refusal) {
    refuse(refusal.error(), refusal.what());
  } catch (const std::system_error& error) {
    refuse(error.code().value(), fmt::format("the daemon {}", error.what()));
  } catch (const std::invalid_argument& error) {
    refuse(EINVAL, error.what());
  } catch (const std::bad_alloc&) {
    refuse(ENOMEM, "the daemon is out of memory");
  }
}

// Hardware acts on a doorbell at once, so programs post and then disconnect with no wait in between. The
// request waits for one turn only, or a busy thread could starve it.
bool Connection::lets_posted_work_go_first() {
  has_put_request_off_ = !has_put_request_off_ && attachment_ && attachment_->doorbell().is_ringing();
  return has_put_request_off_;
}

void Connection::dispatch(os::Message& message) {
  if (!services_.admits(peer_.uid)) throw Refusal{EACCES, "this daemon serves only the user who started it"};
  const auto header = decode<abi::RequestHeader>(
      message.bytes.first(std::min(message.bytes.size(), sizeof(abi::RequestHeader))));
  if (header.version != abi::kVersion) {
    throw Refusal{EPROTO, fmt::format("the client has ring version {}, and the daemon has {}", header.version,
                                      abi::kVersion)};
  }
  const Bytes body = message.bytes.subspan(sizeof header);
  if (may_take_descriptors(header.type)) services_.require_room(peer_.pid, descriptors_held());

  switch (header.type) {
    case RequestType::kListPorts: return list_ports();
    case RequestType::kReport: return report(decode<abi::Report>(body));
    case RequestType::kOpenDevice: return open_device(decode<abi::OpenDevice>(body), message);
    case RequestType::kGetArena: return reply_with(attached().arena(decode<abi::GetArena>(body).arena));
    case RequestType::kQueryPort: return pass_to_context<abi::QueryPort>(body);
    case RequestType::kCreateDomain: return pass_to_context<abi::CreateDomain>(body);
    case RequestType::kRegisterRegion: return pass_to_context<abi::RegisterRegion>(body);
    case RequestType::kCreateCq: return pass_to_context<abi::CreateCq>(body);
    case RequestType::kCreateSrq: return pass_to_context<abi::CreateSrq>(body);
    case RequestType::kCreateQp: return pass_to_context<abi::CreateQp>(body);
    case RequestType::kModifyQp: {
      const auto request = decode<abi::ModifyQp>(body);
      const bool has_primary = request.mask.has(abi::QpAttribute::kPath);
      return pass_with_path(
          request, has_primary ? request.attributes.path : request.attributes.alternate.vector, request.qp);
    }
    case RequestType::kQueryQp: return pass_to_context<abi::QueryQp>(body);
    case RequestType::kCreateAddressHandle: {
      const auto request = decode<abi::CreateAddressHandle>(body);
      return pass_with_path(request, request.destination, abi::Handle::kNone);
    }
    case RequestType::kAttachToGroup: return pass_to_context<abi::AttachToGroup>(body);
    case RequestType::kDetachFromGroup: return pass_to_context<abi::DetachFromGroup>(body);
    case RequestType::kReregisterRegion: return pass_to_context<abi::ReregisterRegion>(body);
    case RequestType::kMapRegion:
      if (message.descriptors.size() != 1) throw Refusal{EINVAL, "mapping a region takes one descriptor"};
      attached().map_region(decode<abi::MapRegion>(body), message.descriptors.front());
      return reply_done();
    case RequestType::kLocateOnDemand: return pass_to_context<abi::LocateOnDemand>(body);
    case RequestType::kCreateWindow: return pass_to_context<abi::CreateWindow>(body);
    case RequestType::kAllocateDeviceMemory: return pass_to_context<abi::AllocateDeviceMemory>(body);
    case RequestType::kResizeCq: return pass_to_context<abi::ResizeCq>(body);
    case RequestType::kModerateCq: return pass_to_context<abi::ModerateCq>(body);
    case RequestType::kResizeSrq: return pass_to_context<abi::ResizeSrq>(body);
    case RequestType::kArmSrq: return pass_to_context<abi::ArmSrq>(body);
    case RequestType::kQuerySrq: return pass_to_context<abi::QuerySrq>(body);
    case RequestType::kOpenQp: return pass_to_context<abi::OpenQp>(body);
    case RequestType::kOpenXrcDomain: return open_xrc_domain(decode<abi::OpenXrcDomain>(body), message);
    case RequestType::kCreateChannel: {
      const abi::Created created{attached().create_channel()};
      return reply(bytes_of(created), std::array{attached().channel(created.handle).get()});
    }
    case RequestType::kDestroy: attached().destroy(decode<abi::Destroy>(body)); return reply_done();
    case RequestType::kCloseDevice: end(); return reply_done();

    case RequestType::kKillQp:
    case RequestType::kBreakCq:
    case RequestType::kRemoveDevice:
    case RequestType::kSetLink:
    case RequestType::kAddRules:
    case RequestType::kClearRules:
    case RequestType::kStartCapture:
    case RequestType::kStopCapture: return steer(header.type, body, message);
    case RequestType::kOpenTrace: return open_trace(decode<abi::OpenTrace>(body));
    case RequestType::kOpenTap: return open_tap(decode<abi::OpenTap>(body));
    case RequestType::kOpenCmChannel: {
      const auto [channel, socket] = cm_.open_channel();
      return reply(bytes_of(abi::OpenCmChannel::Reply{channel}), std::array{socket.get()});
    }
    case RequestType::kTakeCmEvent: return pass_to_cm<abi::TakeCmEvent>(body);
    case RequestType::kCreateCmId: return pass_to_cm<abi::CreateCmId>(body);
    case RequestType::kDestroyCmId: return pass_to_cm<abi::DestroyCmId>(body);
    case RequestType::kMigrateCmId: return pass_to_cm<abi::MigrateCmId>(body);
    case RequestType::kSetCmOption: return pass_to_cm<abi::SetCmOption>(body);
    case RequestType::kBindCmId: return pass_to_cm<abi::BindCmId>(body);
    case RequestType::kListen: return pass_to_cm<abi::Listen>(body);
    case RequestType::kResolveAddress: return pass_to_cm<abi::ResolveAddress>(body);
    case RequestType::kResolveRoute: return pass_to_cm<abi::ResolveRoute>(body);
    case RequestType::kQueryCmId: return pass_to_cm<abi::QueryCmId>(body);
    case RequestType::kPlanQpState: return pass_to_cm<abi::PlanQpState>(body);
    case RequestType::kConnect: return pass_to_cm<abi::Connect>(body);
    case RequestType::kAccept: return pass_to_cm<abi::Accept>(body);
    case RequestType::kReject: return pass_to_cm<abi::Reject>(body);
    case RequestType::kNotifyEstablished: return pass_to_cm<abi::NotifyEstablished>(body);
    case RequestType::kDisconnect: return pass_to_cm<abi::Disconnect>(body);
    case RequestType::kJoinGroup: return pass_to_cm<abi::JoinGroup>(body);
    case RequestType::kLeaveGroup: return pass_to_cm<abi::LeaveGroup>(body);
  }
  throw Refusal{EPROTO, "no such control message"};
}

template <abi::Request Request>
void Connection::pass_to_context(Bytes body) {
  reply(bytes_of(attached().context().serve(decode<Request>(body))));
}

template <abi::Request Request>
void Connection::pass_with_path(const Request& request, const abi::AddressVector& path, abi::Handle qp) {
  device::Context& context = attached().context();
  try {
    reply(bytes_of(context.serve(request)));
  } catch (const Refusal& refusal) {
    if (refusal.error() != ETIMEDOUT) throw;
    const wire::Qpn qpn = qp != abi::Handle::kNone ? context.number_of(qp) : wire::Qpn{};
    services_.monitor.record(
        diagnosis::Examiner::missing_neighbour(context.device(), qpn, {path.destination}), owner());
    throw;
  }
}

template <abi::Request Request>
void Connection::pass_to_cm(Bytes body) {
  reply(bytes_of(cm_.serve(decode<Request>(body))));
}

void Connection::list_ports() {
  abi::ListPorts::Reply list{.pkeys = services_.adapters.front().device.port().pkey_table()};
  for (std::uint32_t index = 0; index < services_.adapters.size(); ++index) {
    const device::Device& device = services_.adapters[index].device;
    if (device.is_removed()) continue;
    for (const device::Port& port : device.ports()) {
      abi::PortIdentity& identity =
          list.ports.at(list.count++) = {port.state(), {}, device.guid(), index, port.number};
      device.name().copy(identity.device_name.data(), identity.device_name.size() - 1);
    }
  }
  reply(bytes_of(list));
}

// A report can be larger than any socket buffer, so it travels as a file.
void Connection::report(const abi::Report& request) {
  const std::string text = services_.report(request, peer_.uid);
  const os::UniqueFd file = os::create_sealed_memory("rocemu-report", text.size());
  std::memcpy(os::Mapping{file}.data(), text.data(), text.size());
  reply_with(file);
}

void Connection::open_device(const abi::OpenDevice& request, os::Message& message) {
  if (attachment_) throw Refusal{EINVAL, "this connection already has a device open"};
  if (message.lost_descriptors) throw Refusal{EMFILE, "the daemon has too many open files"};
  if (message.descriptors.size() != 1) throw Refusal{EINVAL, "opening a device takes one descriptor"};
  device::Device& device = find_device(services_.adapters, request.guid);

  ProcessMemory memory{std::move(message.descriptors.front()),
                       DirectAccess::offer(peer_.pid, request.canary)};
  attachment_ = std::make_unique<Attachment>(device, std::move(memory), owner(), services_.poller,
                                             services_.monitor, services_.mappings);
  os::log(os::LogLevel::kDebug, fmt::format("{}: process {} attached", device.name(), peer_.pid));
  const abi::OpenDevice::Reply facts{
      .limits = device.limits(),
      .pkeys = device.port().pkey_table(),
      .port_count = static_cast<std::uint16_t>(device.ports().size()),
      .moves_private_pages = static_cast<std::uint16_t>(services_.maps_private)};
  reply(bytes_of(facts), attachment_->descriptors());
}

void Connection::open_xrc_domain(const abi::OpenXrcDomain& request, const os::Message& message) {
  if (message.lost_descriptors) throw Refusal{EMFILE, "the daemon has too many open files"};
  reply(bytes_of(attached().open_xrc_domain(
      request, message.descriptors.empty() ? nullptr : &message.descriptors.front())));
}

Attachment& Connection::attached() const {
  if (!attachment_) throw Refusal{EINVAL, "this connection has no device open"};
  return *attachment_;
}

std::size_t Connection::descriptors_held() const {
  if (has_ended_) return 0;
  return (tap_ ? 2 : 1) + cm_.descriptors_held() + (attachment_ ? attachment_->descriptors_held() : 0);
}

void Connection::end() {
  cm_.close_all();
  tap_.reset();
  if (std::exchange(has_ended_, true) || !attachment_) return;
  attachment_->revoke();
  os::log(os::LogLevel::kDebug,
          fmt::format("{}: process {} left", attachment_->context().device().name(), peer_.pid));
}

bool Connection::dismantle(std::size_t budget) {
  return cm_.dismantle(budget) && has_ended_ && (!attachment_ || attachment_->context().dismantle(budget));
}

// A client has one request open at a time, so a socket with no room belongs to one that does not read.
void Connection::reply(Bytes body, std::span<const int> descriptors) {
  if (!os::send_message(socket_, bytes_of(abi::ReplyHeader{}), body, descriptors)) end();
}

void Connection::reply_with(const os::UniqueFd& descriptor) {
  reply(bytes_of(abi::Done{}), std::array{descriptor.get()});
}

void Connection::refuse(int error, std::string_view reason) {
  if (!send_refusal(socket_, error, reason)) end();
}

}  // namespace rocemu::host
