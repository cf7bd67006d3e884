#include "dpdk_port/quick_start.hpp"

#include <dirent.h>
#include <dlfcn.h>

#include <ctime>
#include <string_view>

namespace rocemu::dpdk {
namespace {

thread_local bool is_starting_quickly = false;

/// The pools of packet buffers need one driver. That of the ring ports is linked in.
bool is_unused_driver(std::string_view file) {
  return file.starts_with("librte_") && !file.starts_with("librte_mempool_ring.");
}

template <typename Function>
Function* from_c_library(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

QuickStart::QuickStart() { is_starting_quickly = true; }
QuickStart::~QuickStart() { is_starting_quickly = false; }

}  // namespace rocemu::dpdk

using namespace rocemu::dpdk;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" dirent64* readdir64(DIR* folder) {
  static auto* const next = from_c_library<dirent64*(DIR*)>("readdir64");
  dirent64* entry = next(folder);
  while (is_starting_quickly && entry != nullptr && is_unused_driver(entry->d_name)) entry = next(folder);
  return entry;
}

// DPDK reads the clock around its sleep, so a shorter one only makes its estimate less precise.
extern "C" int nanosleep(const timespec* duration, timespec* left) {
  static auto* const next = from_c_library<int(const timespec*, timespec*)>("nanosleep");
  static constexpr timespec kLongest{.tv_nsec = 1'000'000};
  const bool is_cut = is_starting_quickly && (duration->tv_sec > 0 || duration->tv_nsec > kLongest.tv_nsec);
  return next(is_cut ? &kLongest : duration, left);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
