// One program for all targets, since linking takes longer than a short run. ROCEMU_FUZZ names the target.
#include <cstdlib>
#include <map>
#include <string>

#include "tests/fuzz/input.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace rocemu::fuzz;
  static const auto target = [] {
    const std::map<std::string, void (*)(rocemu::Bytes)> targets{
        {"frames", frames},   {"neighbours", neighbours}, {"raw_packets", raw_packets},
        {"rings", rings},     {"rules", rules},           {"cm", cm},
        {"control", control}, {"captures", captures},     {"sdp", sdp},
        {"peers", peers},     {"simulators", simulators}};
    const char* name = std::getenv("ROCEMU_FUZZ");
    insist(name != nullptr && targets.contains(name), "ROCEMU_FUZZ must name a target");
    return targets.at(name);
  }();
  target(std::as_bytes(std::span{data, size}));
  return 0;
}
