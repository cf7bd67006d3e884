#include "emulator/capture/pcap/pcap_file.hpp"

#include <fcntl.h>
#include <pcap/pcap.h>
#include <unistd.h>

#include <new>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace rocemu::capture {
namespace {

constexpr int kSnapLength = 65535;

/// `open` is given the format.
template <typename Open>
pcap_dumper* open_dumper(Open open) {
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> format{
      pcap_open_dead_with_tstamp_precision(DLT_EN10MB, kSnapLength, PCAP_TSTAMP_PRECISION_NANO), pcap_close};
  if (!format) throw std::bad_alloc{};
  pcap_dumper* dumper = open(format.get());
  if (dumper == nullptr)
    throw std::runtime_error{std::string{"cannot write the capture "} + pcap_geterr(format.get())};
  return dumper;
}

FILE* stream_onto(int descriptor) {
  const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  FILE* stream = copy >= 0 ? fdopen(copy, "w") : nullptr;
  if (stream != nullptr) return stream;
  const int error = errno;
  close(copy);
  throw std::system_error{error, std::generic_category(), "cannot write the capture"};
}

}  // namespace

void PcapFile::CloseDumper::operator()(pcap_dumper* dumper) const { pcap_dump_close(dumper); }

// To libpcap, "-" is standard output.
PcapFile::PcapFile(std::string path)
    : path_{std::move(path)}, dumper_{open_dumper([&](pcap_t* format) {
        return pcap_dump_open(format, path_ == "-" ? "./-" : path_.c_str());
      })} {}

PcapFile::PcapFile(std::string path, int descriptor)
    : path_{std::move(path)}, dumper_{open_dumper([&](pcap_t* format) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Stream): libpcap closes it.
        return pcap_dump_fopen(format, stream_onto(descriptor));
      })} {}

void PcapFile::append(Bytes frame, Time since_epoch) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(since_epoch);
  const auto length = static_cast<bpf_u_int32>(frame.size());
  // At nanosecond precision, libpcap keeps nanoseconds in the microsecond field.
  const pcap_pkthdr header{.ts = {.tv_sec = seconds.count(), .tv_usec = (since_epoch - seconds).count()},
                           .caplen = length,
                           .len = length};
  pcap_dump(reinterpret_cast<u_char*>(dumper_.get()), &header, reinterpret_cast<const u_char*>(frame.data()));
}

void PcapFile::flush() {
  if (pcap_dump_flush(dumper_.get()) != 0 || ferror(pcap_dump_file(dumper_.get())) != 0)
    throw std::system_error{errno, std::generic_category(), "the capture " + path_ + " ends here"};
}

}  // namespace rocemu::capture
