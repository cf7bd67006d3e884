#include "emulator/daemon/monitor/live_capture.hpp"

#include <chrono>
#include <span>
#include <utility>

#include "emulator/abi/errno_error.hpp"
#include "emulator/daemon/engine/simulator_port.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/socket.hpp"

namespace rocemu::daemon {

void LiveCapture::record(Bytes frame) const {
  const std::scoped_lock lock{order_};
  using std::chrono::system_clock;
  writer_->record(frame,
                  simulator_ != nullptr ? system_clock::time_point{simulator_->now()} : system_clock::now());
}

void LiveCapture::check_idle() {
  constexpr std::size_t kMostUnfinished = 8;
  if (writer_) throw abi::ErrnoError{EBUSY, "the daemon is already capturing to " + path_};
  std::erase_if(stopped_, [](const auto& writer) { return writer->is_finished(); });
  if (stopped_.size() >= kMostUnfinished)
    throw abi::ErrnoError{EBUSY, "earlier captures are still waiting for their readers"};
}

void LiveCapture::start(const std::string& path, const os::UniqueFd* file) {
  check_idle();
  writer_ = std::make_unique<capture::CaptureWriter>(
      file != nullptr ? capture::PcapFile{path, file->get()} : capture::PcapFile{path},
      [](const std::string& message) { os::log(os::LogLevel::kError, message); });
  path_ = path;
}

os::UniqueFd LiveCapture::stop() {
  if (!writer_) throw abi::ErrnoError{ENOENT, "the daemon is not capturing"};
  std::pair<os::UniqueFd, os::UniqueFd> ends = os::open_socket_pair();
  writer_->finish([done = std::make_shared<os::UniqueFd>(std::move(ends.first))](const std::string& failure) {
    if (!failure.empty()) os::send_message(*done, std::as_bytes(std::span{failure}));
  });
  stopped_.push_back(std::move(writer_));
  path_.clear();
  return std::move(ends.second);
}

}  // namespace rocemu::daemon
