// One connection to the control socket: reads its requests and answers them.
#pragma once

#include <cstring>
#include <functional>
#include <future>

#include "emulator/abi/errno_error.hpp"
#include "emulator/daemon/control/client_context.hpp"
#include "emulator/daemon/control/cm_client.hpp"
#include "emulator/daemon/engine/adapter.hpp"
#include "emulator/daemon/engine/incremental_task.hpp"
#include "emulator/daemon/monitor/json_file.hpp"
#include "emulator/daemon/monitor/live_capture.hpp"
#include "emulator/daemon/monitor/tap_socket.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {

class ControlConnection;
/// By a number that grows, so that a walk can go on after its connection has ended.
using ControlConnections = std::map<std::uint64_t, ControlConnection>;

/// What a connection needs from the rest of the daemon.
struct ControlServices {
  Adapters& adapters;
  const ControlConnections& connections;
  const std::string& socket_path;
  Poller& poller;
  BlockingCalls& workers;
  rdmacm::Manager& cm;
  fabric::RuleSet& rules;
  LiveCapture& capture;
  Monitor& monitor;
  MappingBudget& mappings;
  bool maps_private;
  /// The devices' time.
  std::function<Time()> clock;
  /// Has the engine do the work between its turns.
  std::function<void(IncrementalTask)> schedule;
  std::function<void(device::Device&)> remove;
  /// Whether a process of this user may use the daemon.
  std::function<bool(uid_t)> admits;
  /// Throws a refusal if that process has its share of descriptors. The count is of the connection that asks.
  std::function<void(const ClientIdentity&, std::size_t)> require_room;
};

/// Throws a refusal if the bytes are too few or too many.
template <abi::Message T>
T decode(Bytes bytes) {
  if (bytes.size() != sizeof(T)) throw abi::ErrnoError{EPROTO, "a control message has the wrong size"};
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

class ControlConnection {
 public:
  /// The workers have adopted the socket, since unread messages in it can hold any descriptor.
  ControlConnection(std::shared_ptr<const os::UniqueFd> socket, ClientIdentity owner,
                    const ControlServices& services);
  ControlConnection(const ControlConnection&) = delete;
  ControlConnection& operator=(const ControlConnection&) = delete;
  ~ControlConnection() { shutdown(socket_->get(), SHUT_RDWR); }

  /// Null unless the client has a device open.
  ClientContext* client_context() const { return has_ended() ? nullptr : client_context_.get(); }

  bool had_device() const { return client_context_ != nullptr; }
  const CmClient& cm() const { return cm_; }
  const ClientIdentity& owner() const { return owner_; }
  std::size_t descriptors_held() const;

  /// The client finds its daemon gone.
  void end();
  /// The client has gone, and the monitor has not yet seen all its QPs.
  bool awaits_examination() const {
    return client_context_ && client_context_->memory().is_gone() && !client_context_->is_examined();
  }
  void examine(std::size_t budget);
  bool has_leftovers() const {
    return has_ended() || cm_.has_closed_channels() ||
           (client_context_ && client_context_->has_pages_to_return());
  }
  /// Frees some of those. True if the connection has ended, and nothing is left of it.
  bool dismantle(std::size_t budget);

 private:
  /// The descriptors that have come with a request. The engine neither closes them nor looks them up.
  struct Passed {
    std::vector<os::UniqueFd> descriptors;
    /// There were more than the daemon had room for.
    bool are_incomplete = false;
  };
  /// Null if there are none.
  using SharedPassed = std::shared_ptr<Passed>;

  bool has_ended() const { return lifetime_ == nullptr; }
  void on_readable();
  bool lets_work_go_first(Bytes request);
  bool stops_busy_qp(Bytes request) const;
  void dispatch(Bytes request, const SharedPassed& passed);

  /// Turns whatever `serve` throws into a refusal.
  void refuse_failure_of(const std::function<void()>& serve);
  /// No request is read in between.
  void pause();
  void resume();
  /// A worker runs `job`. Unless the connection has ended by then, the engine calls `then` with the result.
  template <typename Job, typename Then>
  void off_engine(Job job, Then then) {
    const auto task = std::make_shared<std::packaged_task<std::invoke_result_t<Job>()>>(std::move(job));
    pause();
    services_.workers.run(
        owner_, [task] { (*task)(); },
        [this, lifetime = std::weak_ptr{lifetime_}, result = task->get_future().share(), then] {
          if (lifetime.expired()) return;
          resume();
          refuse_failure_of([&] { then(result.get()); });
        });
  }

  template <abi::Request Request>
  void pass_to_context(Bytes body);
  template <abi::Request Request>
  void pass_to_cm(Bytes body);
  void list_ports();
  void report(const abi::Report& request);
  IncrementalTask answer_in_steps(abi::Report request, std::size_t heap_bytes,
                                  std::weak_ptr<const void> lifetime);
  void open_cm_channel();

  // The requests that carry a descriptor: connection_files.cpp
  void open_device(const abi::OpenDevice& request, const SharedPassed& passed);
  void open_xrc_domain(const abi::OpenXrcDomain& request, const SharedPassed& passed);
  void map_mr(const abi::MapMr& request, const SharedPassed& passed);
  void start_capture(const abi::StartCapture& request, const SharedPassed& passed);
  /// Throws a refusal unless there is just one.
  static void require_descriptor(const SharedPassed& passed, std::string_view deed);

  // What only an operator may ask for: connection_steering.cpp
  void steer(abi::RequestType type, Bytes body, const SharedPassed& passed);
  void add_rules(const abi::AddRules& request);
  void clear_rules(const abi::ClearRules& request);
  void open_trace(const abi::OpenTrace& request);
  void open_tap(const abi::OpenTap& request);
  void require_operator(std::string_view deed) const;

  ClientContext& attached() const;

  void reply(Bytes body, std::span<const int> descriptors = {});
  void reply_done() { reply(os::bytes_of(abi::Done{})); }
  void reply_with(const os::UniqueFd& descriptor);
  void refuse(int error, std::string_view reason);

  std::shared_ptr<const os::UniqueFd> socket_;
  const ControlServices& services_;
  ClientIdentity owner_;
  std::unique_ptr<ClientContext> client_context_;
  std::unique_ptr<TapSocket> tap_;
  CmClient cm_;
  /// Null once it has ended. Work that may outlast the connection watches this.
  std::shared_ptr<const void> lifetime_ = std::make_shared<bool>();
  bool is_paused_ = false;
  bool has_warned_ = false;
  unsigned turns_put_off_ = 0;
  Poller::Watch watch_;
};

}  // namespace rocemu::daemon
