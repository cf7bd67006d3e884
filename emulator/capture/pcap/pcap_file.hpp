// A pcap file that is being written: Ethernet, with nanosecond stamps.
#pragma once

#include <memory>
#include <string>

#include "wire/bytes.hpp"
#include "wire/time.hpp"

struct pcap_dumper;

namespace rocemu::capture {

class PcapFile {
 public:
  /// Throws if it cannot create the file.
  explicit PcapFile(std::string path);
  /// For a file that is already open. It makes its own copy of the descriptor.
  PcapFile(std::string path, int descriptor);

  void append(Bytes frame, Time since_epoch);
  /// Throws a `std::system_error` if anything so far could not be written.
  void flush();

 private:
  struct CloseDumper {
    void operator()(pcap_dumper* dumper) const;
  };

  std::string path_;
  std::unique_ptr<pcap_dumper, CloseDumper> dumper_;
};

}  // namespace rocemu::capture
