#include "emulator/capture/pcap/capture_writer.hpp"

#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

namespace rocemu::capture {
namespace {

struct BacklogHeader {
  Time since_epoch;
  std::size_t size;
};

}  // namespace

CaptureWriter::CaptureWriter(PcapFile file, OnFailure on_failure)
    : on_failure_{std::move(on_failure)},
      file_{std::move(file)},
      thread_{[this](const std::stop_token& stop) { write_until_stopped(stop); }} {}

void CaptureWriter::record(Bytes frame, std::chrono::system_clock::time_point when) {
  const BacklogHeader header{.since_epoch = when.time_since_epoch(), .size = frame.size()};
  {
    const std::scoped_lock lock{mutex_};
    for (const Bytes part : {Bytes{std::as_bytes(std::span{&header, 1})}, frame}) {
      backlog_.insert(backlog_.end(), part.begin(), part.end());
    }
    backlog_bytes_.store(backlog_.size(), std::memory_order_relaxed);
  }
  has_work_.notify_one();
}

void CaptureWriter::finish(std::function<void(const std::string&)> on_finished) {
  on_finished_ = std::move(on_finished);
  thread_.request_stop();
}

void CaptureWriter::write_until_stopped(const std::stop_token& stop) {
  // Signals are for the engine's thread.
  sigset_t all{};
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);

  std::vector<std::byte> records;
  while (true) {
    write(records);
    records.clear();
    std::unique_lock lock{mutex_};
    if (!has_work_.wait(lock, stop, [&] { return !backlog_.empty(); })) break;
    records.swap(backlog_);
    backlog_bytes_.store(0, std::memory_order_relaxed);
  }
  file_.reset();
  if (on_finished_) std::exchange(on_finished_, {})(failure_);
  is_finished_ = true;
}

// Flushes every time, so that the file can be read while the daemon runs.
void CaptureWriter::write(Bytes records) {
  if (!file_) return;
  for (wire::Reader in{records}; !in.rest().empty();) {
    BacklogHeader header{};
    std::memcpy(&header, in.take(sizeof header).data(), sizeof header);
    file_->append(in.take(header.size), header.since_epoch);
  }
  try {
    file_->flush();
  } catch (const std::system_error& error) {
    failure_ = error.what();
    on_failure_(failure_);
    file_.reset();
  }
}

}  // namespace rocemu::capture
