#include "emulator/daemon/control/control_connection.hpp"

#include <fmt/format.h>
#include <malloc.h>

#include <cstring>

#include "emulator/abi/errno_error.hpp"
#include "emulator/daemon/control/listener.hpp"
#include "emulator/daemon/control/quotas.hpp"
#include "emulator/daemon/monitor/reports.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::daemon {
namespace {

using abi::ErrnoError;
using abi::RequestType;
using os::bytes_of;

bool may_take_descriptors(RequestType type) {
  using enum RequestType;
  constexpr std::array kTypes{kOpenDevice, kCreateChannel, kOpenCmChannel, kOpenXrcDomain,
                              kOpenTrace,  kOpenTap,       kCreateCq,      kResizeCq,
                              kCreateSrq,  kResizeSrq,     kCreateQp};
  return std::ranges::find(kTypes, type) != kTypes.end();
}

/// Nothing for a message of another type or size.
template <abi::Request Request>
std::optional<Request> as_request(Bytes message) {
  constexpr std::size_t kHeaderSize = sizeof(abi::RequestHeader);
  if (message.size() != kHeaderSize + sizeof(Request) ||
      decode<abi::RequestHeader>(message.first(kHeaderSize)).type != Request::kType)
    return std::nullopt;
  return decode<Request>(message.subspan(kHeaderSize));
}

/// With no room for descriptors, the kernel drops those that the message has.
ssize_t drop_message(const os::UniqueFd& socket) { return recv(socket.get(), nullptr, 0, MSG_DONTWAIT); }

std::string describe_failure(const std::system_error& error) {
  if (error.code() == std::errc::too_many_files_open) return too_many_files();
  const bool is_size_limited = error.code() == std::errc::file_too_large;
  return fmt::format("the daemon {}{}", error.what(), is_size_limited ? " for its `ulimit -f`" : "");
}

std::size_t heap_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

ControlConnection::ControlConnection(std::shared_ptr<const os::UniqueFd> socket, ClientIdentity owner,
                                     const ControlServices& services)
    : socket_{std::move(socket)},
      services_{services},
      owner_{std::move(owner)},
      cm_{services.cm, services.poller, services.monitor, owner_},
      watch_{services.poller, *socket_, EPOLLIN, [this] { on_readable(); }} {}

// Receiving a message closes those of its descriptors that find no room, and such a close can block. So the
// engine only peeks, and drops the message itself only if it has got a copy of each.
void ControlConnection::on_readable() {
  if (is_paused_ && (watch_.ready() & EPOLLHUP) != 0) end();
  if (has_ended() || is_paused_) return;
  std::array<std::byte, abi::kMaxMessageSize> buffer;
  std::optional<os::Message> message = os::receive_message(*socket_, buffer, MSG_PEEK);
  if (!message && errno == EAGAIN) return;
  if (!message) return end();

  SharedPassed passed;
  if (!message->descriptors.empty() || message->lost_descriptors)
    passed =
        services_.workers.adopt(owner_, Passed{std::move(message->descriptors), message->lost_descriptors});
  const Bytes request = message->bytes;
  if (!passed && lets_work_go_first(request)) return;
  if (request.empty()) return end();

  // A client whose earlier descriptors are still being closed waits for that, or they would pile up.
  if (passed && (passed->are_incomplete || services_.workers.is_backed_up(owner_))) {
    return off_engine([socket = socket_] { return drop_message(*socket); },
                      [this, passed, kept = std::vector(request.begin(), request.end())](ssize_t /*size*/) {
                        dispatch(kept, passed);
                      });
  }
  drop_message(*socket_);
  refuse_failure_of([&] { dispatch(request, passed); });
}

void ControlConnection::refuse_failure_of(const std::function<void()>& serve) {
  try {
    serve();
  } catch (const ErrnoError& refusal) {
    refuse(refusal.error(), refusal.what());
  } catch (const std::system_error& error) {
    refuse(error.code().value(), describe_failure(error));
  } catch (const std::invalid_argument& error) {
    refuse(EINVAL, error.what());
  } catch (const std::bad_alloc&) {
    refuse(ENOMEM, "the daemon is out of memory");
  }
}

// A hang-up is still reported, once.
void ControlConnection::pause() {
  is_paused_ = true;
  watch_.set_events(EPOLLET);
}

void ControlConnection::resume() {
  is_paused_ = false;
  watch_.set_events(EPOLLIN);
}

// Hardware acts on a doorbell at once, and has its ACK before the program can make a system call. So programs
// post and then disconnect with no wait in between. Here the message takes one turn, and its ACK the next. A
// request waits no longer than that, or a busy thread or a dead peer could starve it.
bool ControlConnection::lets_work_go_first(Bytes request) {
  constexpr unsigned kTurnsOfRoundTrip = 2;
  const bool waits = client_context_ && ((turns_put_off_ == 0 && client_context_->doorbell().is_ringing()) ||
                                         (turns_put_off_ < kTurnsOfRoundTrip && stops_busy_qp(request)));
  turns_put_off_ = waits ? turns_put_off_ + 1 : 0;
  return waits;
}

bool ControlConnection::stops_busy_qp(Bytes request) const {
  abi::Handle qp = abi::Handle::kNone;
  if (const auto modify = as_request<abi::ModifyQp>(request); modify && stops_qp(*modify)) qp = modify->qp;
  if (const auto destroy = as_request<abi::Destroy>(request)) qp = destroy->object;
  const transport::QueuePair* pair = client_context_->context().find_qp(qp);
  return pair != nullptr && pair->requester().value_or(transport::RequesterView{}).outstanding_packets > 0;
}

void ControlConnection::dispatch(Bytes request, const SharedPassed& passed) {
  if (!services_.admits(owner_.user))
    throw ErrnoError{EACCES, "this daemon serves only the user who started it"};
  const auto header =
      decode<abi::RequestHeader>(request.first(std::min(request.size(), sizeof(abi::RequestHeader))));
  if (header.version != abi::kVersion) {
    throw ErrnoError{EPROTO, fmt::format("the client has ring version {}, and the daemon has {}",
                                         header.version, abi::kVersion)};
  }
  const Bytes body = request.subspan(sizeof header);
  if (may_take_descriptors(header.type)) services_.require_room(owner_, descriptors_held());

  switch (header.type) {
    case RequestType::kListPorts: return list_ports();
    case RequestType::kReport: return report(decode<abi::Report>(body));
    case RequestType::kOpenDevice: return open_device(decode<abi::OpenDevice>(body), passed);
    case RequestType::kGetArena: return reply_with(attached().arena(decode<abi::GetArena>(body).arena));
    case RequestType::kQueryPort: return pass_to_context<abi::QueryPort>(body);
    case RequestType::kAllocPd: return pass_to_context<abi::AllocPd>(body);
    case RequestType::kRegisterMr: return pass_to_context<abi::RegisterMr>(body);
    case RequestType::kCreateCq: return pass_to_context<abi::CreateCq>(body);
    case RequestType::kCreateSrq: return pass_to_context<abi::CreateSrq>(body);
    case RequestType::kCreateQp: return pass_to_context<abi::CreateQp>(body);
    case RequestType::kModifyQp: attached().modify_qp(decode<abi::ModifyQp>(body)); return reply_done();
    case RequestType::kQueryQp: return pass_to_context<abi::QueryQp>(body);
    case RequestType::kCreateAh:
      return reply(bytes_of(attached().create_address_handle(decode<abi::CreateAh>(body))));
    case RequestType::kAttachToGroup: return pass_to_context<abi::AttachToGroup>(body);
    case RequestType::kDetachFromGroup: return pass_to_context<abi::DetachFromGroup>(body);
    case RequestType::kReregisterMr: return pass_to_context<abi::ReregisterMr>(body);
    case RequestType::kMapMr: return map_mr(decode<abi::MapMr>(body), passed);
    case RequestType::kLocateOnDemand: return pass_to_context<abi::LocateOnDemand>(body);
    case RequestType::kAllocMw: return pass_to_context<abi::AllocMw>(body);
    case RequestType::kAllocateDeviceMemory: return pass_to_context<abi::AllocateDeviceMemory>(body);
    case RequestType::kResizeCq: return pass_to_context<abi::ResizeCq>(body);
    case RequestType::kModerateCq: return pass_to_context<abi::ModerateCq>(body);
    case RequestType::kResizeSrq: return pass_to_context<abi::ResizeSrq>(body);
    case RequestType::kArmSrq: return pass_to_context<abi::ArmSrq>(body);
    case RequestType::kQuerySrq: return pass_to_context<abi::QuerySrq>(body);
    case RequestType::kOpenQp: return pass_to_context<abi::OpenQp>(body);
    case RequestType::kOpenXrcDomain: return open_xrc_domain(decode<abi::OpenXrcDomain>(body), passed);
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
    case RequestType::kStopCapture: return steer(header.type, body, passed);
    case RequestType::kOpenTrace: return open_trace(decode<abi::OpenTrace>(body));
    case RequestType::kOpenTap: return open_tap(decode<abi::OpenTap>(body));
    case RequestType::kOpenCmChannel: return open_cm_channel();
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
    case RequestType::kWriteCmEvent: return pass_to_cm<abi::WriteCmEvent>(body);
  }
  throw ErrnoError{EPROTO, "no such control message"};
}

template <abi::Request Request>
void ControlConnection::pass_to_context(Bytes body) {
  reply(bytes_of(attached().context().serve(decode<Request>(body))));
}

template <abi::Request Request>
void ControlConnection::pass_to_cm(Bytes body) {
  reply(bytes_of(cm_.serve(decode<Request>(body))));
}

void ControlConnection::list_ports() {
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

void ControlConnection::report(const abi::Report& request) {
  const auto start = [this, request](std::size_t heap_bytes) {
    pause();
    services_.schedule(answer_in_steps(request, heap_bytes, lifetime_));
  };
  request.subject == abi::Report::Subject::kStatus ? off_engine(heap_in_use, start) : start(0);
}

IncrementalTask ControlConnection::answer_in_steps(abi::Report request, std::size_t heap_bytes,
                                                   std::weak_ptr<const void> lifetime) {
  if (lifetime.expired()) co_return;
  try {
    const ReportQuery query{request, owner_.user, services_, heap_bytes};
    const std::shared_ptr<JsonFile> file = services_.workers.adopt(owner_, JsonFile{});
    for (const Cost cost : write_report(query, *file)) {
      co_yield cost;
      if (lifetime.expired()) co_return;
    }
    reply_with(file->finish());
  } catch (const std::exception&) {
    refuse_failure_of([] { throw; });
  }
  resume();
}

void ControlConnection::open_cm_channel() {
  const auto open = [this](const Ancestry& ancestry) {
    owner_.ancestry = ancestry;
    const auto [channel, socket] = cm_.open_channel();
    reply(bytes_of(abi::OpenCmChannel::Reply{channel}), std::array{socket.get()});
  };
  if (owner_.ancestry) return open(owner_.ancestry);
  off_engine([process = Process{owner_}] { return ancestry_of(process); }, open);
}

ClientContext& ControlConnection::attached() const {
  if (!client_context_) throw ErrnoError{EINVAL, "this connection has no device open"};
  return *client_context_;
}

std::size_t ControlConnection::descriptors_held() const {
  if (has_ended()) return 0;
  return (tap_ ? 2 : 1) + cm_.descriptors_held() +
         (client_context_ ? client_context_->descriptors_held() : 0);
}

void ControlConnection::end() {
  cm_.close_all();
  tap_.reset();
  if (!std::exchange(lifetime_, nullptr) || !client_context_) return;
  client_context_->revoke();
  os::log(os::LogLevel::kDebug,
          fmt::format("{}: process {} left", client_context_->context().device().name(), owner_.pid));
}

void ControlConnection::examine(std::size_t budget) {
  end();
  client_context_->examine(budget);
}

bool ControlConnection::dismantle(std::size_t budget) {
  if (!cm_.dismantle(budget)) return false;
  if (has_ended()) return !client_context_ || client_context_->dismantle(budget);
  if (client_context_ && client_context_->has_pages_to_return()) client_context_->return_some_pages();
  return false;
}

// A client has one request open at a time, so a socket with no room belongs to one that does not read.
void ControlConnection::reply(Bytes body, std::span<const int> descriptors) {
  if (!os::send_message(*socket_, bytes_of(abi::ReplyHeader{}), body, descriptors)) end();
}

void ControlConnection::reply_with(const os::UniqueFd& descriptor) {
  reply(bytes_of(abi::Done{}), std::array{descriptor.get()});
}

void ControlConnection::refuse(int error, std::string_view reason) {
  // The machine is short of something. A program would pass on the errno at most, and that misleads.
  if ((error == EMFILE || error == ENFILE || error == EFBIG) && !std::exchange(has_warned_, true))
    os::log(os::LogLevel::kWarn, fmt::format("a request of process {} is refused: {}", owner_.pid, reason));
  if (!send_error_reply(*socket_, error, reason)) end();
}

}  // namespace rocemu::daemon
