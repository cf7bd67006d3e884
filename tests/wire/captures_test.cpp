// Frames that other implementations made.
#include "tests/support/captures.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/support/frames.hpp"
#include "tests/support/test.hpp"
#include "wire/packet.hpp"

namespace rocemu::wire {
namespace {

namespace fs = std::filesystem;

struct FrameCounts {
  unsigned packets = 0;
  unsigned others = 0;
};

/// A RoCE frame must have a good ICRC, and we must build the same transport packet from its fields.
void check_frame(Bytes frame, FrameCounts& counts) {
  Packet packet;
  if (const auto error = parse(frame, packet)) {
    REQUIRE(*error == ParseError::kNotRoce);
    ++counts.others;
    return;
  }
  INFO(describe(packet));
  REQUIRE(packet.has_good_icrc());
  REQUIRE(packet.opcode().family() != Family::kUndefined);
  ++counts.packets;

  const std::vector<std::byte> rebuilt = test::build_frame(packet.route, packet.headers, packet.payload);
  Packet ours;
  REQUIRE_FALSE(parse(rebuilt, ours));
  const std::size_t transport_start = packet.ip_header.size() + kUdpHeaderSize;
  REQUIRE(std::ranges::equal(ours.covered.subspan(transport_start), packet.covered.subspan(transport_start)));
}

FrameCounts check_ethernet_captures(const fs::path& folder) {
  FrameCounts counts;
  for (const fs::directory_entry& file : fs::directory_iterator{folder}) {
    if (file.path().extension() != ".pcap") continue;
    INFO(file.path());
    for (const auto& frame : test::ethernet_frames_in(file.path())) check_frame(frame, counts);
  }
  return counts;
}

/// The folder's README shows single frames as indented blocks of hexadecimal.
std::vector<std::vector<std::byte>> frames_in_readme(const fs::path& folder) {
  std::vector<std::vector<std::byte>> frames(1);
  std::ifstream readme{folder / "README.md"};
  for (std::string line; std::getline(readme, line);) {
    if (!line.starts_with("    ") || line.find_first_not_of("0123456789abcdef ") != std::string::npos) {
      if (!frames.back().empty()) frames.emplace_back();
      continue;
    }
    std::erase(line, ' ');
    for (std::size_t i = 0; i < line.size(); i += 2)
      frames.back().push_back(static_cast<std::byte>(std::stoi(line.substr(i, 2), nullptr, 16)));
  }
  frames.pop_back();
  return frames;
}

TEST_CASE("Every RoCE frame from Linux soft-RoCE parses with a good ICRC") {
  const FrameCounts counts = check_ethernet_captures(ROCEMU_TEST_CAPTURES);
  CHECK(counts.packets == 677);
  CHECK(counts.others == 6);
}

TEST_CASE("The public captures, a ConnectX-4 Lx frame and an IPv6 vector have good ICRCs",
          "[.extra-captures]") {
  const char* folder = std::getenv("ROCEMU_EXTRA_CAPTURES");
  if (folder == nullptr) {
    test::skip("other people's captures are not shipped; name their folder in ROCEMU_EXTRA_CAPTURES");
    return;
  }
  CHECK(check_ethernet_captures(folder).packets == 747);

  FrameCounts vectors;
  for (const std::vector<std::byte>& frame : frames_in_readme(folder)) check_frame(frame, vectors);
  CHECK(vectors.packets == 2);
  CHECK(vectors.others == 2);  // RoCEv1
}

}  // namespace
}  // namespace rocemu::wire
