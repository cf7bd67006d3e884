#include "emulator/client/ucma/channels.hpp"

#include <fcntl.h>

#include <atomic>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/c_boundary.hpp"
#include "emulator/client/common/daemon_socket.hpp"
#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/common/socket_marks.hpp"
#include "emulator/client/ucma/device_node.hpp"
#include "emulator/client/ucma/session.hpp"
#include "emulator/client/ucma/ucma_state.hpp"
#include "emulator/os/control_client.hpp"

namespace rocemu::client::ucma {
namespace {

constinit SocketMarks channel_marks;

/// Returns the process's session, and connects if there is none or if it is still `failed`. A session fails
/// when its daemon goes or the program closes its socket. Another thread may have replaced it already.
std::shared_ptr<CmSession> current_session(const std::shared_ptr<CmSession>& failed = nullptr) {
  const Locked<UcmaState> process;
  if (process->session == failed) process->session = std::make_shared<CmSession>(daemon_socket());
  return process->session;
}

os::UniqueFd open_in(const std::shared_ptr<CmSession>& session) {
  auto [channel, socket] = session->open_channel();
  const Locked<UcmaState> process;
  channel_marks.mark(socket.get());
  process->files[socket.get()] = {.session = session,
                                  .channel = channel,
                                  .descriptor = socket.get(),
                                  .identity = os::FileIdentity::of(socket.get())};
  return std::move(socket);
}

}  // namespace

bool is_cm_channel(int descriptor) { return channel_marks.has(descriptor); }

CmFile find_cm_file(int descriptor) {
  const Locked<UcmaState> process;
  const auto found = process->files.find(descriptor);
  if (found == process->files.end())
    throw abi::ErrnoError{EACCES, "the event channel was created before fork(): create one in this process"};
  return found->second;
}

ChannelReference::ChannelReference(const CmFile& file)
    : original_{file.descriptor},
      identity_{file.identity},
      copy_{os::UniqueFd{fcntl(original_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)}} {}

ChannelReference::~ChannelReference() {
  const NoCancellation no_cancellation;
  copy_.reset();
}

int ChannelReference::descriptor() const {
  for (const int candidate : {copy_.unchecked().get(), original_}) {
    if (os::FileIdentity::of(candidate) == identity_) return candidate;
  }
  return -1;
}

int open_cm_channel(int flags) {
  os::UniqueFd socket;
  const int error = errno_from("rdma_create_event_channel", [&] {
    const std::shared_ptr<CmSession> session = current_session();
    try {
      socket = open_in(session);
    } catch (const os::DaemonGone&) {
      socket = open_in(current_session(session));
    } catch (const os::SocketClosed&) {
      socket = open_in(current_session(session));
    }
  });
  if (error != 0) return -1;
  if ((flags & O_NONBLOCK) != 0) fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  if ((flags & O_CLOEXEC) == 0) fcntl(socket.get(), F_SETFD, 0);
  return socket.release();
}

}  // namespace rocemu::client::ucma
