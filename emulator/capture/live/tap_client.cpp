#include "emulator/capture/live/tap_client.hpp"

#include <poll.h>

#include <thread>

#include "emulator/abi/errno_error.hpp"
#include "wire/packet.hpp"
#include "wire/time.hpp"

namespace rocemu::live {
namespace {

constexpr std::chrono::milliseconds kNeighbourPollInterval{2};

}  // namespace

TapClient::TapClient(const std::string& daemon_socket, const abi::OpenTap& request)
    : control_{daemon_socket} {
  while (!socket_) {
    try {
      description_ = control_.call(request, {}, {&socket_, 1});
    } catch (const abi::ErrnoError& error) {
      // The daemon gives up on a neighbour by itself.
      if (error.error() != EINPROGRESS) throw;
      std::this_thread::sleep_for(kNeighbourPollInterval);
    }
  }
}

void TapClient::send(const wire::Route& route, const wire::TransportHeaders& headers, Bytes payload) {
  const wire::Route plain{.source = source(),
                          .destination = source(),
                          .traffic_class = route.traffic_class,
                          .source_port = route.source_port};
  send_frame(wire::build_frame(buffer_, plain, headers, payload));
}

void TapClient::send_frame(Bytes frame) const {
  if (!os::send_message(socket_, frame)) throw os::DaemonGone{};
}

std::optional<Bytes> TapClient::receive_frame(Clock::time_point deadline) {
  const Time wait = std::max(Time{deadline - Clock::now()}, Time{});
  const auto seconds = std::chrono::floor<std::chrono::seconds>(wait);
  const timespec timeout{.tv_sec = seconds.count(), .tv_nsec = (wait - seconds).count()};
  pollfd readable{.fd = socket_.get(), .events = POLLIN};
  if (ppoll(&readable, 1, &timeout, nullptr) <= 0) return std::nullopt;

  const std::optional<os::ReceivedMessage> message = os::receive_message(socket_, buffer_);
  if (!message || message->bytes.empty()) throw os::DaemonGone{};
  return message->bytes;
}

std::optional<wire::TransportHeaders> TapClient::receive(Clock::time_point deadline) {
  const std::optional<Bytes> frame = receive_frame(deadline);
  if (!frame) return std::nullopt;
  wire::Packet packet;
  if (parse(*frame, packet)) throw os::DaemonGone{};
  return packet.headers;
}

void TapClient::drain() {
  shutdown(socket_.get(), SHUT_WR);
  for (auto message = os::receive_message(socket_, buffer_); message && !message->bytes.empty();)
    message = os::receive_message(socket_, buffer_);
}

}  // namespace rocemu::live
