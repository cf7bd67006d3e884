#include "emulator/daemon/engine/simulator_port.hpp"

#include <sys/socket.h>
#include <sys/timerfd.h>

#include "emulator/os/log.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {
namespace {

/// It is known in advance, for a design that has no ARP.
wire::MacAddress mac_ending_like(const wire::IpAddress& address) {
  return wire::MacAddress::from_number(0x0200'0000'0000U |
                                       wire::Reader{address.bytes().last(4)}.read<std::uint32_t>());
}

}  // namespace

SimulatorPort::SimulatorPort(Settings settings)
    : settings_{std::move(settings)},
      link_{mac_ending_like(settings_.stack.addresses.at(0).address)},
      stack_{settings_.stack} {}

void SimulatorPort::open(const AttachPort& attach, Poller& poller, const LiveCapture& capture) {
  poller_ = &poller;
  adapter_.emplace(attach, device::PortConfig{{.vlan = settings_.stack.vlan, .mtu = settings_.mtu}}, link_,
                   stack_, capture);
  Listener& listener = listener_.emplace(settings_.path, std::nullopt, Listener::kForSimulator);
  listener_watch_.emplace(poller, listener.socket(), EPOLLIN, [this, &listener] { accept(listener); });
  remind_later();
}

// With no simulator, everything seems to hang.
void SimulatorPort::remind_later() {
  const itimerspec delay{.it_value = {.tv_sec = 10}};
  reminder_ =
      os::UniqueFd{os::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "cannot create a timer")};
  timerfd_settime(reminder_.get(), 0, &delay, nullptr);
  reminder_watch_.emplace(*poller_, reminder_, EPOLLIN | EPOLLET, [this] {
    if (!has_begun_)
      os::log(os::LogLevel::kWarn, "time stands still until a simulator connects to " + settings_.path);
  });
}

// A connection that has sent nothing, such as a script's test for the socket, gives way to the next.
void SimulatorPort::accept(Listener& listener) {
  os::UniqueFd connection = listener.accept();
  if (connection && !listener.admits(os::peer_credentials(connection).uid)) return;
  if (connection_ && !has_begun_) read();
  if (!connection || has_begun_) return;
  connection_watch_.reset();
  connection_ = std::move(connection);
  connection_watch_.emplace(*poller_, connection_, EPOLLIN | EPOLLOUT | EPOLLET, [this] {
    write();
    read();
  });
}

// A simulator that never stops sending must not keep the caller here.
void SimulatorPort::read() {
  std::array<std::byte, 65536> buffer;
  const ssize_t size = recv(connection_.get(), buffer.data(), buffer.size(), 0);
  if (size > 0) {
    has_begun_ = true;
    link_.feed(Bytes{buffer}.first(static_cast<std::size_t>(size)));
    // Setting the events again makes the poller report whatever is left.
    if (connection_watch_) connection_watch_->set_events(EPOLLIN | EPOLLOUT | EPOLLET);
  } else if (size == 0 || errno != EAGAIN) {
    link_.check_end();
    has_ended_ = has_begun_;
  }
}

void SimulatorPort::write() {
  if (link_.output().empty()) return;
  const ssize_t size = send(connection_.get(), link_.output().data(), link_.output().size(), MSG_NOSIGNAL);
  if (size > 0) link_.take_output(static_cast<std::size_t>(size));
}

void SimulatorPort::end_step(Time wake) {
  link_.end_step(wake);
  write();
}

}  // namespace rocemu::daemon
