#include "emulator/host/attachment.hpp"

#include <sys/eventfd.h>

#include "emulator/os/log.hpp"
#include "wire/format.hpp"

namespace rocemu::host {

Attachment::Attachment(device::Device& device, ProcessMemory memory, pid_t pid, Poller& poller)
    : pid_{pid},
      poller_{poller},
      memory_{std::move(memory)},
      doorbell_file_{os::create_sealed_memory("rocemu-doorbell", sizeof(abi::Doorbell))},
      doorbell_memory_{doorbell_file_},
      wake_up_{os::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")},
      // Each write is an edge, so the counter is never read. That saves a call on every wake-up, and the
      // client, which shares the descriptor's flags, cannot make the engine block on it.
      wake_up_watch_{poller, wake_up_, EPOLLIN | EPOLLET, [] {}},
      context_{device, *this} {
  channels_.emplace(abi::Handle::kNone, std::make_unique<EventSocket>(poller));
}

std::vector<int> Attachment::descriptors() const {
  return {doorbell_file_.get(), wake_up_.get(), channel(abi::Handle::kNone).get()};
}

void Attachment::deliver(abi::Handle channel, abi::Event event) {
  channels_.at(channel)->send(event);
  std::vector<abi::Handle>& used = channels_by_source_[event.object];
  if (std::ranges::find(used, channel) == used.end()) used.push_back(channel);
}

void Attachment::explain_failure(wire::Qpn qpn, std::string_view reason) {
  os::log(os::LogLevel::kInfo,
          fmt::format("{}: QP {} of process {} failed: {}", context_.device().name(), qpn, pid_, reason));
}

abi::Handle Attachment::create_channel() {
  auto socket = std::make_unique<EventSocket>(poller_);
  const abi::Handle handle = context_.serve(abi::CreateChannel{}).handle;
  channels_.emplace(handle, std::move(socket));
  return handle;
}

void Attachment::destroy(const abi::Destroy& request) {
  context_.serve(request);
  channels_.erase(request.object);
  if (const auto source = channels_by_source_.extract(request.object)) {
    for (const abi::Handle channel : source.mapped()) channels_.at(channel)->withdraw(request.object);
  }
}

}  // namespace rocemu::host
