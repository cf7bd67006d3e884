// The frames of a capture file.
#pragma once

#include <pcap/pcap.h>

#include <array>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

namespace rocemu::test {

/// None if the capture is of another kind of link.
inline std::vector<std::vector<std::byte>> ethernet_frames_in(const std::filesystem::path& file) {
  std::array<char, PCAP_ERRBUF_SIZE> error{};
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> capture{pcap_open_offline(file.c_str(), error.data()),
                                                               pcap_close};
  if (!capture) throw std::runtime_error{error.data()};
  std::vector<std::vector<std::byte>> frames;
  if (pcap_datalink(capture.get()) != DLT_EN10MB) return frames;
  pcap_pkthdr header{};
  while (const u_char* data = pcap_next(capture.get(), &header)) {
    const auto frame = std::as_bytes(std::span{data, header.caplen});
    frames.emplace_back(frame.begin(), frame.end());
  }
  return frames;
}

}  // namespace rocemu::test
