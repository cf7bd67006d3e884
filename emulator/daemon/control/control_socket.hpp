// The daemon's end of one control connection. It receives messages and sends replies without ever blocking
// the engine, and knows nothing of what the messages mean.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "emulator/daemon/control/client_identity.hpp"
#include "emulator/daemon/control/control_request.hpp"
#include "emulator/daemon/engine/blocking_calls.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {

class ControlSocket {
 public:
  class Receiver {
   public:
    virtual ~Receiver() = default;

    /// True leaves the message unread, so that it is offered again on the next poll.
    virtual bool defers(Bytes message) = 0;
    /// Must lead to one reply, now or later. An exception is sent as the error reply.
    virtual void receive(Bytes message, const SharedDescriptors& passed) = 0;
    /// The client has hung up, or does not read its replies. The receiver must call `close`.
    virtual void end() = 0;
  };

  /// `blocking_calls` must have adopted the socket, because closing it closes the descriptors in its unread
  /// messages.
  ControlSocket(std::shared_ptr<const os::UniqueFd> socket, ClientIdentity client, Receiver& receiver,
                Poller& poller, BlockingCalls& blocking_calls);
  ControlSocket(const ControlSocket&) = delete;
  ControlSocket& operator=(const ControlSocket&) = delete;
  ~ControlSocket() { shutdown(socket_->get(), SHUT_RDWR); }

  const std::shared_ptr<const os::UniqueFd>& descriptor() const { return socket_; }
  const ClientIdentity& client() const { return client_; }
  void set_ancestry(Ancestry ancestry) { client_.ancestry = std::move(ancestry); }

  bool is_open() const { return lifetime_ != nullptr; }
  /// Expires when the socket is closed or destroyed. Work that may outlast the connection checks it.
  std::weak_ptr<const void> lifetime() const { return lifetime_; }
  /// Receives nothing more. A last reply can still be sent.
  void close() { lifetime_.reset(); }

  /// No message is received between these two.
  void pause();
  void resume();

  template <abi::Message Reply>
  void reply(const Reply& body, std::span<const int> descriptors = {}) {
    send_reply(os::bytes_of(body), descriptors);
  }
  void reply_with_descriptor(const os::UniqueFd& descriptor);
  /// Calls `serve`, and sends what it throws as an error reply.
  void reply_if_throws(const std::function<void()>& serve);

  /// Runs `job` on a helper thread, with the socket paused. If the socket is still open afterwards, the
  /// engine calls `then` with the result. An exception from either is sent as the error reply.
  template <typename Job, typename Then>
  void run_blocking(Job job, Then then) {
    const auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Job>()>>(std::move(job));
    pause();
    blocking_calls_.run(
        client_, [task] { (*task)(); },
        [this, alive = lifetime(), result = task->get_future().share(), then] {
          if (alive.expired()) return;
          resume();
          reply_if_throws([&] { then(result.get()); });
        });
  }

 private:
  void on_readable();
  void send_reply(Bytes body, std::span<const int> descriptors);
  void send_error(int error, std::string_view reason);

  std::shared_ptr<const os::UniqueFd> socket_;
  ClientIdentity client_;
  Receiver& receiver_;
  BlockingCalls& blocking_calls_;
  std::shared_ptr<const void> lifetime_ = std::make_shared<bool>();
  bool is_paused_ = false;
  bool has_warned_ = false;
  Poller::Watch watch_;
};

}  // namespace rocemu::daemon
