#include "tools/sdp/standard_streams.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "emulator/os/unique_fd.hpp"
#include "tools/common/waiting.hpp"

namespace rocemu::clients::sdp {

void check_standard_streams() {
  if (fcntl(STDIN_FILENO, F_GETFL) < 0) throw UsageError{"standard input is closed"};
  if (fcntl(STDOUT_FILENO, F_GETFL) < 0) throw UsageError{"standard output is closed"};
}

StandardStreams::StandardStreams() : flags_{os::checked(fcntl(STDOUT_FILENO, F_GETFL), "fcntl")} {
  make_nonblocking(STDOUT_FILENO);
}

std::optional<std::size_t> StandardStreams::read(MutableBytes into) {
  const ssize_t count = ::read(STDIN_FILENO, into.data(), into.size());
  if (count == 0) return std::nullopt;
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return os::checked(count, "cannot read standard input");
}

std::size_t StandardStreams::write(Bytes bytes) {
  const ssize_t count = ::write(STDOUT_FILENO, bytes.data(), bytes.size());
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  return static_cast<std::size_t>(os::checked(count, "cannot write to standard output"));
}

void StandardStreams::close_output() {
  if (!flags_) return;
  restore_flags();
  // A socket may be the input too, and would then stay open. This fails harmlessly for anything else.
  shutdown(STDOUT_FILENO, SHUT_WR);
  // The number stays taken, so that no later descriptor becomes the standard output.
  const os::UniqueFd nowhere{os::checked(open("/dev/null", O_WRONLY | O_CLOEXEC), "cannot open /dev/null")};
  os::checked(dup2(nowhere.get(), STDOUT_FILENO), "cannot close standard output");
}

void StandardStreams::restore_flags() {
  if (const std::optional<int> flags = std::exchange(flags_, std::nullopt))
    fcntl(STDOUT_FILENO, F_SETFL, *flags);
}

}  // namespace rocemu::clients::sdp
