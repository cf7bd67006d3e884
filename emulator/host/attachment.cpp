#include "emulator/host/attachment.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "emulator/os/log.hpp"
#include "wire/format.hpp"

namespace rocemu::host {

Attachment::Attachment(device::Device& device, ProcessMemory memory, Owner owner, Poller& poller,
                       Monitor& monitor, MappingBudget& mappings)
    : device_{device},
      owner_{owner},
      monitor_{monitor},
      poller_{poller},
      memory_{std::move(memory)},
      mappings_{mappings.for_client()},
      doorbell_file_{os::create_sealed_memory("rocemu-doorbell", sizeof(abi::Doorbell))},
      doorbell_memory_{doorbell_file_},
      wake_up_{os::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")},
      // Each write is an edge, so the counter is never read. That saves a call on every wake-up, and the
      // client, which shares the descriptor's flags, cannot make the engine block on it.
      wake_up_watch_{poller, wake_up_, EPOLLIN | EPOLLET, [] {}},
      context_{device, *this} {
  channels_.emplace(abi::Handle::kNone, make_socket());
  memory_.offer_writes_to_client(doorbell().has_carried_payloads);
}

std::unique_ptr<EventSocket> Attachment::make_socket() const {
  return std::make_unique<EventSocket>(poller_, device_.limits().max_events);
}

std::uint64_t Attachment::timestamp() const {
  return static_cast<std::uint64_t>(Time{std::chrono::steady_clock::now().time_since_epoch()}.count());
}

std::vector<int> Attachment::descriptors() const {
  return {doorbell_file_.get(), wake_up_.get(), channel(abi::Handle::kNone).get()};
}

std::size_t Attachment::descriptors_held() const {
  constexpr std::size_t kMemoryDoorbellAndWakeUp = 3;
  return kMemoryDoorbellAndWakeUp + (2 * channels_.size()) + arenas_.count() +
         context_.count(abi::ObjectKind::kXrcDomain);
}

void Attachment::deliver(abi::Handle channel, abi::Event event) {
  if (!channels_.at(channel)->send(event)) {
    device_.port().counters.add(transport::Counter::kLostEvents);
    if (lost_events_++ == 0)
      os::log(os::LogLevel::kWarn, fmt::format("{}: process {} leaves its events unread, and is losing them",
                                               device_.name(), owner_.pid));
    return;
  }
  std::vector<abi::Handle>& used = channels_by_source_[event.object];
  if (std::ranges::find(used, channel) == used.end()) used.push_back(channel);
}

void Attachment::explain_failure(wire::Qpn qpn, std::string_view reason) {
  os::log(os::LogLevel::kInfo, fmt::format("{}: QP {} of process {} failed: {}", context_.device().name(),
                                           qpn, owner_.pid, reason));
  const auto alone = device_.act_alone();
  monitor_.on_failure(device_, qpn, owner_);
}

abi::Handle Attachment::create_channel() {
  auto socket = make_socket();
  const abi::Handle handle = context_.serve(abi::CreateChannel{}).handle;
  channels_.emplace(handle, std::move(socket));
  return handle;
}

abi::Created Attachment::open_xrc_domain(const abi::OpenXrcDomain& request, const os::UniqueFd* file) {
  if (file == nullptr) return context_.serve(request);
  // The client's own descriptor would keep its locks, and could be one whose closing blocks.
  const auto pin = std::make_shared<os::UniqueFd>(
      open(fmt::format("/proc/self/fd/{}", file->get()).c_str(), O_PATH | O_CLOEXEC));
  struct statx status{};
  if (!*pin || statx(pin->get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &status) != 0)
    os::throw_errno("cannot look at the XRC domain's file");
  const std::uint64_t file_system = std::uint64_t{status.stx_dev_major} << 32U | status.stx_dev_minor;
  return context_.serve(request, device::SharedFile{.identity = {file_system, status.stx_ino}, .pin = pin});
}

void Attachment::map_region(const abi::MapRegion& request, const os::UniqueFd& file) {
  os::UniqueFd opened;
  // A client that had opened the file itself would lose its locks on it as it closed that again.
  if ((fcntl(file.get(), F_GETFL) & O_PATH) != 0) {
    if (!has_direct_access())
      throw abi::Refusal{EACCES, "the daemon opens files only for a client with its own privileges"};
    const int mode = (request.is_writable != 0 ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    opened = os::UniqueFd{os::checked(open(fmt::format("/proc/self/fd/{}", file.get()).c_str(), mode),
                                      "cannot open the region's file")};
  }
  context_.map_region(request.region,
                      std::make_unique<MappedMemory>(memory_, mappings_, request, opened ? opened : file));
}

void Attachment::destroy(const abi::Destroy& request) {
  context_.serve(request);
  channels_.erase(request.object);
  if (const auto source = channels_by_source_.extract(request.object)) {
    for (const abi::Handle channel : source.mapped()) channels_.at(channel)->withdraw(request.object);
  }
}

}  // namespace rocemu::host
