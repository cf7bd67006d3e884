#include "emulator/daemon/sysfs/server.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <csignal>
#include <exception>
#include <mutex>
#include <random>
#include <thread>

#include "emulator/daemon/control/listener.hpp"
#include "emulator/daemon/sysfs/layout.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::sysfs {
namespace {

std::string unique_tree_socket() {
  std::random_device random;
  return fmt::format("@rocemu-sysfs-{}-{:08x}{:08x}", getpid(), random(), random());
}

}  // namespace

class SysfsServer::Impl {
 public:
  explicit Impl(const std::string& daemon_socket) : daemon_{daemon_socket} {}

  const std::string& socket() const { return for_names_.path(); }

  [[noreturn]] void serve() {
    // All signals are blocked, including SIGXFSZ, with which a limit on file sizes would end the whole
    // process.
    sigset_t all{};
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (true) {
      std::array<pollfd, 2> watched{
          {{.fd = sockets()[0], .events = POLLIN}, {.fd = sockets()[1], .events = POLLIN}}};
      poll(watched.data(), watched.size(), -1);
      answer_waiting();
    }
  }

  std::array<int, 2> sockets() const { return {for_names_.socket().get(), for_contents_.socket().get()}; }

  void answer_waiting() {
    answer(for_names_, abi::SysfsRefresh::kNames);
    answer(for_contents_, abi::SysfsRefresh::kContents);
  }

  void close() {
    const std::scoped_lock lock{mutex_};
    is_closed_ = true;
    tree_.reset();
  }

 private:
  /// A program that gets no answer sees the real file system.
  void answer(daemon::Listener& listener, abi::SysfsRefresh refresh) {
    try {
      const os::UniqueFd program = listener.accept();
      if (!program || !listener.admits(os::peer_credentials(program).uid)) return;
      const std::string location = show(daemon_.ports(refresh));
      if (!location.empty()) os::send_message(program, std::as_bytes(std::span{location}));
    } catch (const std::exception& error) {
      if (std::exchange(has_complained_, true)) return;
      os::log(os::LogLevel::kWarn, fmt::format("the ports cannot be shown in sysfs: {}", error.what()));
    }
  }

  /// Returns the tree's location.
  std::string show(const std::vector<PortView>& ports) {
    const std::scoped_lock lock{mutex_};
    if (is_closed_) return {};
    if (tree_ && !tree_->exists()) tree_.reset();
    if (!tree_ || ports != shown_) {
      write_tree(lay_out(ports));
      shown_ = ports;
    }
    return tree_->location();
  }

  void write_tree(const Entries& entries) {
    try {
      if (tree_) tree_->update(entries);
    } catch (const std::system_error&) {
      // Its folder has filled up, and another may have room.
      tree_.reset();
    }
    if (!tree_) tree_ = TreeOnDisk::create(entries);
  }

  daemon::Listener for_names_{unique_tree_socket()};
  daemon::Listener for_contents_{for_names_.path() + std::string{abi::kContentsSuffix}};
  DaemonReader daemon_;
  std::vector<PortView> shown_;
  bool has_complained_ = false;

  /// Guards the two below. It is never held while the daemon is asked.
  std::mutex mutex_;
  std::unique_ptr<TreeOnDisk> tree_;
  bool is_closed_ = false;
};

SysfsServer::SysfsServer(const std::string& daemon_socket) : impl_{std::make_shared<Impl>(daemon_socket)} {}

SysfsServer::~SysfsServer() { impl_->close(); }

const std::string& SysfsServer::socket() const { return impl_->socket(); }

void SysfsServer::start() try {
  std::thread{&Impl::serve, impl_}.detach();
  has_thread_ = true;
} catch (const std::system_error& error) {
  os::log(os::LogLevel::kDebug, fmt::format("sysfs is served without a thread: {}", error.what()));
}

std::array<int, 2> SysfsServer::unserved_sockets() const {
  return has_thread_ ? std::array{-1, -1} : impl_->sockets();
}

void SysfsServer::answer_waiting() {
  if (!has_thread_) impl_->answer_waiting();
}

}  // namespace rocemu::sysfs
