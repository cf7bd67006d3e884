#include "emulator/daemon/sysfs/server.hpp"

#include <fmt/format.h>
#include <sys/timerfd.h>

#include <csignal>
#include <exception>
#include <list>
#include <mutex>
#include <thread>

#include "emulator/daemon/control/listener.hpp"
#include "emulator/daemon/engine/poller.hpp"
#include "emulator/daemon/sysfs/live_tree.hpp"
#include "emulator/daemon/sysfs/nldev.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/random.hpp"

namespace rocemu::sysfs {
namespace {

std::string unique_tree_socket() {
  return fmt::format("@rocemu-sysfs-{}-{:08x}{:08x}", getpid(), os::random_word(), os::random_word());
}

}  // namespace

class SysfsServer::Impl {
  /// What the processes on one node, or with one device in sight, are served.
  struct ServedView {
    ServedView(const abi::Name& its_node, DaemonReader reader, os::UniqueFd socket)
        : node{its_node}, daemon{std::move(reader)}, listener{unique_tree_socket(), std::move(socket)} {}

    abi::Name node;
    DaemonReader daemon;
    daemon::Listener listener;
    std::optional<daemon::Poller::Watch> watch;
    /// For the server's own network namespace, this is opened on first use.
    std::optional<netdev::RouteSocket> interfaces;
    LiveTree tree;
    bool is_kept_fresh = false;
  };

  struct SysfsConnection {
    SysfsConnection(ServedView& its_view, os::UniqueFd accepted)
        : view{its_view}, socket{std::move(accepted)} {}

    ServedView& view;
    os::UniqueFd socket;
    std::optional<daemon::Poller::Watch> watch;
    bool carries_netlink = false;
    std::deque<Datagram> unsent;
    bool is_finished = false;
  };

 public:
  Impl(std::string daemon_socket, const abi::Selector& view, const abi::AccessKey& key)
      : daemon_socket_{std::move(daemon_socket)},
        key_{key},
        socket_{add_view({}, view, os::open_socket(SOCK_NONBLOCK)).listener.path()} {}

  const std::string& socket() const { return socket_; }
  int descriptor() const { return poller_.descriptor().get(); }

  [[noreturn]] void serve() {
    // All signals are blocked, including SIGXFSZ, with which a limit on file sizes would end the whole
    // process.
    sigset_t all{};
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (true) answer(&daemon::Poller::wait);
  }

  void answer(void (daemon::Poller::*dispatch)()) {
    try {
      (poller_.*dispatch)();
    } catch (const std::exception& error) {
      if (!std::exchange(has_complained_, true))
        os::log(os::LogLevel::kWarn, fmt::format("the ports cannot be shown in sysfs: {}", error.what()));
    }
    std::erase_if(connections_, [](const SysfsConnection& each) { return each.is_finished; });
  }

  void close() {
    const std::scoped_lock lock{views_mutex_};
    is_closed_ = true;
    for (ServedView& view : views_) view.tree.close();
  }

 private:
  ServedView& add_view(const abi::Name& node, const abi::Selector& selector, os::UniqueFd socket) {
    const std::scoped_lock lock{views_mutex_};
    ServedView& view = views_.emplace_back(node, DaemonReader{daemon_socket_, selector}, std::move(socket));
    if (is_closed_) view.tree.close();
    view.watch.emplace(poller_, view.listener.socket(), EPOLLIN, [this, &view] { accept(view); });
    return view;
  }

  void accept(ServedView& view) {
    os::UniqueFd socket = view.listener.accept();
    if (!socket) return;
    SysfsConnection& connection = connections_.emplace_back(view, std::move(socket));
    connection.watch.emplace(poller_, connection.socket, EPOLLIN, [this, &connection] {
      // If this throws, the program gets no answer, and sees the real file system.
      connection.is_finished = true;
      connection.is_finished =
          !(connection.carries_netlink ? continue_netlink(connection) : answer_request(connection));
    });
  }

  // These two return true if the connection stays open.
  bool answer_request(SysfsConnection& connection) {
    abi::SysfsRequest request;
    std::optional<os::ReceivedMessage> message =
        os::receive_message(connection.socket, std::as_writable_bytes(std::span{&request, 1}));
    if (!message) return errno == EAGAIN;
    const bool is_own_user = connection.view.listener.admits(os::peer_credentials(connection.socket).uid);
    if (message->bytes.size() != sizeof request || !(is_own_user || abi::opens(request.key, key_)))
      return false;

    using enum abi::SysfsRequest::Kind;
    ServedView& view = connection.view;
    std::string reply;
    if (request.kind == kLiveTree) keep_fresh(view);
    if (request.kind == kTree || request.kind == kLiveTree)
      reply = view.tree.show(view.daemon.ports(request.refresh));
    if (request.kind == kOpenView && is_own_user && message->descriptors.size() == 2)
      reply = open_view(request, message->descriptors);
    if (request.kind == kNetlink) {
      if (!view.interfaces) view.interfaces.emplace();
      connection.carries_netlink = true;
      reply = "+";
    }
    if (!reply.empty()) os::send_message(connection.socket, std::as_bytes(std::span{reply}));
    return connection.carries_netlink;
  }

  // No request is read until the program has taken all replies to the last.
  static bool continue_netlink(SysfsConnection& connection) {
    ServedView& view = connection.view;
    if (!view.interfaces || !connection.watch) return false;
    if (connection.unsent.empty()) {
      Datagram requests(NetlinkReply::kMostBytes);
      const ssize_t size = recv(connection.socket.get(), requests.data(), requests.size(), 0);
      if (size <= 0) return size < 0 && errno == EAGAIN;
      requests.resize(static_cast<std::size_t>(size));
      connection.unsent = answer_netlink(
          std::move(requests), {view.daemon, *view.interfaces, os::peer_credentials(connection.socket)});
    }
    for (; !connection.unsent.empty(); connection.unsent.pop_front()) {
      if (os::send_message(connection.socket, connection.unsent.front())) continue;
      if (errno != EAGAIN) return false;
      break;
    }
    connection.watch->set_events(connection.unsent.empty() ? EPOLLIN : EPOLLOUT);
    return true;
  }

  std::string open_view(const abi::SysfsRequest& request, std::span<os::UniqueFd> sockets) {
    for (const ServedView& view : views_) {
      if (view.node == request.node && view.daemon.view() == request.view) return view.listener.path();
    }
    ServedView& view = add_view(request.node, request.view, std::move(sockets[0]));
    view.interfaces.emplace(std::move(sockets[1]));
    return view.listener.path();
  }

  void keep_fresh(ServedView& view) {
    constexpr timespec kInterval{.tv_nsec = 100'000'000};
    view.is_kept_fresh = true;
    if (timer_watch_) return;
    timer_ = os::UniqueFd{
        os::checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "cannot create a timer")};
    const itimerspec setting{.it_interval = kInterval, .it_value = kInterval};
    os::checked(timerfd_settime(timer_.get(), 0, &setting, nullptr), "cannot set a timer");
    timer_watch_.emplace(poller_, timer_, EPOLLIN, [this] { refresh(); });
  }

  void refresh() {
    std::uint64_t expiries = 0;
    std::ignore = read(timer_.get(), &expiries, sizeof expiries);
    for (ServedView& view : views_) {
      if (view.is_kept_fresh) view.tree.show(view.daemon.ports(abi::SysfsRefresh::kContents));
    }
  }

  std::string daemon_socket_;
  abi::AccessKey key_;
  daemon::Poller poller_;
  /// Only `close` runs on another thread. The lock is never held while the daemon is asked.
  std::mutex views_mutex_;
  std::list<ServedView> views_;
  bool is_closed_ = false;
  std::string socket_;
  std::list<SysfsConnection> connections_;
  os::UniqueFd timer_;
  std::optional<daemon::Poller::Watch> timer_watch_;
  bool has_complained_ = false;
};

SysfsServer::SysfsServer(const std::string& daemon_socket, const abi::Selector& view,
                         const abi::AccessKey& key)
    : impl_{std::make_shared<Impl>(daemon_socket, view, key)} {}

SysfsServer::~SysfsServer() { impl_->close(); }

const std::string& SysfsServer::socket() const { return impl_->socket(); }

void SysfsServer::start() try {
  std::thread{&Impl::serve, impl_}.detach();
  has_thread_ = true;
} catch (const std::system_error& error) {
  os::log(os::LogLevel::kDebug, fmt::format("sysfs is served without a thread: {}", error.what()));
}

int SysfsServer::unserved_descriptor() const { return has_thread_ ? -1 : impl_->descriptor(); }

void SysfsServer::answer_waiting() {
  if (!has_thread_) impl_->answer(&daemon::Poller::poll);
}

}  // namespace rocemu::sysfs
