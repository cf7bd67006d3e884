#include "emulator/daemon/control/listener.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <filesystem>
#include <stdexcept>

#include "emulator/abi/control.hpp"
#include "emulator/daemon/control/quotas.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {
namespace {

std::optional<struct stat> status_of(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return std::nullopt;
  return status;
}

os::UniqueFd next_connection(const os::UniqueFd& listener) {
  return os::UniqueFd{accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
}

}  // namespace

bool send_error_reply(const os::UniqueFd& socket, int error, std::string_view reason) {
  return os::send_message(socket, os::bytes_of(abi::ReplyHeader{error}), std::as_bytes(std::span{reason}));
}

void Listener::clear_name(const std::string& path, const Use& use) {
  const os::UnixAddress address{path};
  const os::UniqueFd probe = os::open_socket(SOCK_NONBLOCK);
  const int error = connect(probe.get(), address.get(), address.size()) == 0 ? 0 : errno;
  if (error == 0 || error == EAGAIN || error == EPROTOTYPE) {
    throw std::runtime_error{
        fmt::format("a daemon already listens at {}: stop it, or name another {}", path, use.option)};
  }
  if (os::UnixAddress::is_abstract(path)) return;

  const std::optional<struct stat> status = status_of(path);
  if (!status) return;
  if (!S_ISSOCK(status->st_mode)) {
    throw std::runtime_error{fmt::format("{} exists and is not a socket: name another {}", path, use.option)};
  }
  errno = error;
  if (error != ECONNREFUSED || unlink(path.c_str()) != 0)
    os::throw_errno("cannot take over the socket " + path);
}

Listener::Listener(std::string path, std::optional<gid_t> group, const Use& use)
    : path_{std::move(path)},
      socket_{os::open_socket(SOCK_NONBLOCK, use.socket_type)},
      spare_{os::open_socket()} {
  clear_name(path_, use);
  if (os::UnixAddress::is_abstract(path_)) {
    listen_at(path_);
  } else {
    publish_file(group);
  }
}

Listener::Listener(std::string path, os::UniqueFd socket)
    : path_{std::move(path)}, socket_{std::move(socket)}, spare_{os::open_socket()} {
  listen_at(path_);
}

Listener::~Listener() {
  // Someone may have removed our file and started another daemon in its place.
  const std::optional<struct stat> status = status_of(path_);
  if (status && status->st_ino == inode_) unlink(path_.c_str());
}

void Listener::listen_at(const std::string& path) {
  const os::UnixAddress address{path};
  if (bind(socket_.get(), address.get(), address.size()) != 0 || listen(socket_.get(), SOMAXCONN) != 0) {
    os::throw_errno("cannot listen at " + path_);
  }
}

// Scripts wait for the file, so it is made under another name and linked into place.
void Listener::publish_file(std::optional<gid_t> group) {
  const std::filesystem::path parent = std::filesystem::absolute(path_).parent_path();
  const os::UniqueFd directory{open(parent.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
  if (!directory) os::throw_errno("cannot listen at " + path_);
  // Through the descriptor, this name fits a socket address however deep the directory lies.
  const std::string draft = fmt::format("/proc/self/fd/{}/.rocemu-{}", directory.get(), getpid());

  unlink(draft.c_str());
  os::checked(fchmod(socket_.get(), S_IRUSR | S_IWUSR), "cannot make the socket private");
  listen_at(draft);
  const std::optional<struct stat> status = status_of(draft);
  // The mode comes last, so that the socket is never open to the wrong group.
  if (group && (lchown(draft.c_str(), geteuid(), *group) != 0 ||
                chmod(draft.c_str(), S_IRUSR | S_IWUSR | S_IRGRP | S_IWGRP) != 0)) {
    unlink(draft.c_str());
    throw std::runtime_error{"cannot give the socket to that --group: start the daemon as a member of it"};
  }
  const int error = link(draft.c_str(), path_.c_str()) == 0 ? 0 : errno;
  unlink(draft.c_str());
  if (error != 0 || !status)
    throw std::system_error{error, std::generic_category(), "cannot listen at " + path_};
  inode_ = status->st_ino;
}

os::UniqueFd Listener::accept(BlockingCalls* blocking_calls) {
  os::UniqueFd connection = next_connection(socket_);
  // Left in the queue, the connection would hang its client and keep the engine awake.
  if (!connection && (errno == EMFILE || errno == ENFILE) && spare_) reject_connection(blocking_calls);
  return connection;
}

void Listener::reject_connection(BlockingCalls* blocking_calls) {
  const std::string reason = too_many_files();
  os::log(os::LogLevel::kWarn, "a client is turned away, because " + reason);
  spare_.reset();
  const auto connection = std::make_shared<os::UniqueFd>(next_connection(socket_));
  if (!*connection) {
    spare_ = os::UniqueFd{fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)};
    return;
  }
  send_error_reply(*connection, EMFILE, reason);
  // dup3 closes the connection but keeps its number occupied, so that it can be the spare again.
  const auto close = [connection] { dup3(STDERR_FILENO, connection->get(), O_CLOEXEC); };
  const auto keep = [this, connection] { spare_ = std::move(*connection); };
  if (blocking_calls != nullptr)
    return blocking_calls->run(ClientIdentity::peer_of(*connection), close, keep);
  close();
  keep();
}

bool Listener::admits(uid_t user) const {
  return !os::UnixAddress::is_abstract(path_) || user == geteuid() || user == 0;
}

}  // namespace rocemu::daemon
