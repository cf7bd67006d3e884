#include "emulator/capture/capture_writer.hpp"

#include <pcap/pcap.h>

#include <csignal>
#include <cstring>
#include <system_error>

namespace rocemu::capture {
namespace {

constexpr int kSnapLength = 65535;

pcap_dumper* open_dumper(const std::string& path) {
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> format{
      pcap_open_dead_with_tstamp_precision(DLT_EN10MB, kSnapLength, PCAP_TSTAMP_PRECISION_NANO), pcap_close};
  if (!format) throw std::bad_alloc{};
  // To libpcap, "-" is standard output.
  pcap_dumper* dumper = pcap_dump_open(format.get(), path == "-" ? "./-" : path.c_str());
  if (dumper == nullptr)
    throw std::runtime_error{std::string{"cannot write the capture "} + pcap_geterr(format.get())};
  return dumper;
}

}  // namespace

void CaptureWriter::CloseDumper::operator()(pcap_dumper* dumper) const { pcap_dump_close(dumper); }

CaptureWriter::CaptureWriter(std::string path, OnFailure on_failure)
    : path_{std::move(path)},
      on_failure_{std::move(on_failure)},
      dumper_{open_dumper(path_)},
      thread_{[this](const std::stop_token& stop) { write_until_stopped(stop); }} {}

void CaptureWriter::record(Bytes frame, std::chrono::system_clock::time_point when) {
  using std::chrono::nanoseconds;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(when);
  // At nanosecond precision, libpcap keeps nanoseconds in the microsecond field.
  const timeval stamp{.tv_sec = seconds.time_since_epoch().count(),
                      .tv_usec = nanoseconds{when - seconds}.count()};
  {
    const std::scoped_lock lock{mutex_};
    const auto length = static_cast<bpf_u_int32>(frame.size());
    const pcap_pkthdr header{.ts = stamp, .caplen = length, .len = length};
    for (const Bytes part : {Bytes{std::as_bytes(std::span{&header, 1})}, frame}) {
      backlog_.insert(backlog_.end(), part.begin(), part.end());
    }
    backlog_bytes_.store(backlog_.size(), std::memory_order_relaxed);
  }
  has_work_.notify_one();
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
    if (!has_work_.wait(lock, stop, [&] { return !backlog_.empty(); })) return;
    records.swap(backlog_);
    backlog_bytes_.store(0, std::memory_order_relaxed);
  }
}

// Flushes every time, so that the file can be read while the daemon runs.
void CaptureWriter::write(Bytes records) {
  if (!dumper_) return;
  for (wire::Reader in{records}; !in.rest().empty();) {
    pcap_pkthdr header{};
    std::memcpy(&header, in.take(sizeof header).data(), sizeof header);
    pcap_dump(reinterpret_cast<u_char*>(dumper_.get()), &header,
              reinterpret_cast<const u_char*>(in.take(header.caplen).data()));
  }
  if (pcap_dump_flush(dumper_.get()) != 0 || ferror(pcap_dump_file(dumper_.get())) != 0) {
    on_failure_("the capture " + path_ + " ends here: " + std::generic_category().message(errno));
    dumper_.reset();
  }
}

}  // namespace rocemu::capture
