// The requests that carry a descriptor. It can be of any file, so whatever may reach its file system is done
// by a worker.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "emulator/daemon/control/control_connection.hpp"
#include "emulator/daemon/control/quotas.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::daemon {
namespace {

os::UniqueFd open_again(const os::UniqueFd& file, int flags, const char* complaint) {
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  return os::UniqueFd{os::checked(open(path.c_str(), flags | O_CLOEXEC), complaint)};
}

device::SharedFile::Identity identity_of(const os::UniqueFd& file) {
  struct statx status{};
  os::checked(statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &status),
              "cannot look at the XRC domain's file");
  return {std::uint64_t{status.stx_dev_major} << 32U | status.stx_dev_minor, status.stx_ino};
}

}  // namespace

void ControlConnection::require_descriptor(const SharedPassed& passed, std::string_view deed) {
  if (passed && passed->are_incomplete && passed->descriptors.empty())
    throw abi::ErrnoError{EMFILE, too_many_files()};
  if (!passed || passed->descriptors.size() != 1)
    throw abi::ErrnoError{EINVAL, fmt::format("{} takes one descriptor", deed)};
}

void ControlConnection::open_device(const abi::OpenDevice& request, const SharedPassed& passed) {
  if (client_context_) throw abi::ErrnoError{EINVAL, "this connection already has a device open"};
  require_descriptor(passed, "opening a device");

  struct Findings {
    std::shared_ptr<const DirectAccess> direct;
    Ancestry ancestry;
  };
  const auto examine = [socket = socket_, process = Process{owner_}, passed, request] {
    const os::UniqueFd& memory = passed->descriptors.front();
    ProcessMemory::check(memory);
    return Findings{DirectAccess::offer(*socket, memory, request.canary), ancestry_of(process)};
  };
  off_engine(examine, [this, passed, request](const Findings& found) {
    device::Device& device = find_device(services_.adapters, request.guid);
    owner_.ancestry = found.ancestry;
    client_context_ = std::make_unique<ClientContext>(
        device, ProcessMemory{std::move(passed->descriptors.front()), found.direct}, owner_, services_.poller,
        services_.workers, services_.monitor, services_.mappings);
    os::log(os::LogLevel::kDebug, fmt::format("{}: process {} attached", device.name(), owner_.pid));
    const abi::OpenDevice::Reply facts{
        .limits = device.limits(),
        .pkeys = device.port().pkey_table(),
        .port_count = static_cast<std::uint16_t>(device.ports().size()),
        .moves_private_pages = static_cast<std::uint16_t>(services_.maps_private)};
    const os::UniqueFd doorbell = client_context_->take_doorbell_file();
    reply(os::bytes_of(facts), std::array{doorbell.get(), client_context_->wake_up().get(),
                                          client_context_->channel(abi::Handle::kNone).get()});
  });
}

void ControlConnection::open_xrc_domain(const abi::OpenXrcDomain& request, const SharedPassed& passed) {
  device::Context& context = attached().context();
  if (!passed) return reply(os::bytes_of(context.serve(request)));
  require_descriptor(passed, "sharing an XRC domain");
  // Its last close frees a file that has been removed.
  const std::shared_ptr<os::UniqueFd> pin = services_.workers.adopt(owner_, os::UniqueFd{});
  const auto examine = [passed, pin] {
    // The client's own descriptor would keep its locks.
    *pin = open_again(passed->descriptors.front(), O_PATH, "cannot look at the XRC domain's file");
    return identity_of(*pin);
  };
  off_engine(examine, [this, &context, request, pin](const device::SharedFile::Identity& identity) {
    reply(os::bytes_of(context.serve(request, device::SharedFile{identity, pin})));
  });
}

void ControlConnection::map_mr(const abi::MapMr& request, const SharedPassed& passed) {
  require_descriptor(passed, "mapping a region");
  const auto map = [this, passed, request](bool /*was_opened*/) {
    attached().map_mr(request, passed->descriptors.back());
    reply_done();
  };
  // A client that had opened the file itself would lose its locks on it as it closed that again.
  if ((fcntl(passed->descriptors.front().get(), F_GETFL) & O_PATH) == 0) return map(false);
  const auto open_file = [direct = attached().memory().direct_access(), passed, request] {
    if (!direct || !direct->is_as_privileged())
      throw abi::ErrnoError{EACCES, "the daemon opens files only for a client with its own privileges"};
    const int mode = (request.is_writable != 0 ? O_RDWR : O_RDONLY) | O_NONBLOCK | O_NOCTTY;
    passed->descriptors.push_back(
        open_again(passed->descriptors.front(), mode, "cannot open the region's file"));
    return true;
  };
  off_engine(open_file, map);
}

void ControlConnection::start_capture(const abi::StartCapture& request, const SharedPassed& passed) {
  require_descriptor(passed, "starting a capture");
  services_.capture.check_idle();
  // It fails for a pipe, which has nothing to cut.
  off_engine([passed] { return ftruncate(passed->descriptors.front().get(), 0); },
             [this, passed, path = std::string{abi::text_in(request.path)}](int /*result*/) {
               services_.capture.start(path, &passed->descriptors.front());
               reply_done();
             });
}

}  // namespace rocemu::daemon
