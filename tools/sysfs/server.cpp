#include "tools/sysfs/server.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <csignal>
#include <mutex>
#include <random>
#include <thread>

#include "emulator/host/listener.hpp"
#include "emulator/os/log.hpp"
#include "tools/sysfs/layout.hpp"

namespace rocemu::sysfs {
namespace {

std::string unique_tree_socket() {
  std::random_device random;
  return fmt::format("@rocemu-sysfs-{}-{:08x}{:08x}", getpid(), random(), random());
}

}  // namespace

class Server::Service {
 public:
  explicit Service(const std::string& daemon_socket) : daemon_{daemon_socket} {}

  const std::string& socket() const { return listener_.path(); }

  [[noreturn]] void serve() {
    // Among them SIGXFSZ, with which a limit on file sizes would end the whole process.
    sigset_t all{};
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (true) {
      pollfd watched{.fd = listener_.socket().get(), .events = POLLIN};
      poll(&watched, 1, -1);
      if (const os::UniqueFd program = listener_.accept()) answer(program);
    }
  }

  void close() {
    const std::scoped_lock lock{mutex_};
    is_closed_ = true;
    tree_.reset();
  }

 private:
  /// A program that gets no answer sees the real file system.
  void answer(const os::UniqueFd& program) {
    try {
      if (!listener_.admits(os::peer_credentials(program).uid)) return;
      const std::string location = show(daemon_.devices());
      if (!location.empty()) os::send_message(program, std::as_bytes(std::span{location}));
    } catch (const std::exception& error) {
      if (std::exchange(has_complained_, true)) return;
      os::log(os::LogLevel::kWarn, fmt::format("the devices cannot be shown in sysfs: {}", error.what()));
    }
  }

  /// Returns the tree's location.
  std::string show(const std::vector<DeviceState>& devices) {
    const std::scoped_lock lock{mutex_};
    if (is_closed_) return {};
    if (tree_ && !tree_->exists()) tree_.reset();
    if (!tree_ || devices != shown_) {
      // If this fails, the tree goes, and the next request starts afresh.
      std::unique_ptr<TreeOnDisk> tree = tree_ ? std::move(tree_) : std::make_unique<TreeOnDisk>();
      tree->update(lay_out(devices));
      tree_ = std::move(tree);
      shown_ = devices;
    }
    return tree_->location();
  }

  host::Listener listener_{unique_tree_socket()};
  DaemonReader daemon_;
  std::vector<DeviceState> shown_;
  bool has_complained_ = false;

  /// Guards the two below. It is never held while the daemon is asked.
  std::mutex mutex_;
  std::unique_ptr<TreeOnDisk> tree_;
  bool is_closed_ = false;
};

Server::Server(const std::string& daemon_socket) : service_{std::make_shared<Service>(daemon_socket)} {}

Server::~Server() { service_->close(); }

const std::string& Server::socket() const { return service_->socket(); }

void Server::start() { std::thread{&Service::serve, service_}.detach(); }

}  // namespace rocemu::sysfs
