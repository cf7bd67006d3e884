#include "tools/rocemu/installation.hpp"

#include <stdexcept>

#include "emulator/daemon/shortages.hpp"

namespace rocemu::command {
namespace {

namespace fs = std::filesystem;

/// Both directories are relative to that of the executable.
fs::path find(const std::string& name, const char* built_in, const char* installed_in) {
  const fs::path home = own_executable().parent_path();
  for (const char* directory : {built_in, installed_in}) {
    const fs::path candidate = (home / directory / name).lexically_normal();
    if (fs::exists(candidate)) return candidate;
  }
  throw std::runtime_error{"cannot find " + name + " in " +
                           (home / installed_in).lexically_normal().string()};
}

}  // namespace

fs::path own_executable() {
  daemon::require_proc();
  return fs::read_symlink("/proc/self/exe");
}

fs::path verbs_library() {
  return find("librocemu-verbs.so.0", "../emulator/client", ROCEMU_LIBDIR_FROM_BINDIR);
}

fs::path demo_program() { return find("rocemu-demo", ".", ROCEMU_LIBEXECDIR_FROM_BINDIR); }

}  // namespace rocemu::command
