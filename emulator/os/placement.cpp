#include "emulator/os/placement.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

namespace rocemu::os {
namespace {

template <typename Field>
Field field_from_environment(const char* variable) {
  const char* text = secure_getenv(variable);
  return abi::field_with<Field>(text != nullptr ? text : "");
}

}  // namespace

const abi::Selector& own_view() {
  static const auto view = field_from_environment<abi::Selector>(abi::kViewVariable);
  return view;
}

const abi::AccessKey& own_key() {
  static const auto key = field_from_environment<abi::AccessKey>(abi::kKeyVariable);
  return key;
}

std::array<char, 32> network_namespace() {
  std::array<char, 32> name{};
  syscall(SYS_readlinkat, AT_FDCWD, "/proc/thread-self/ns/net", name.data(), name.size() - 1);
  return name;
}

const char* explain_other_namespace() {
  const char* expected = secure_getenv(abi::kNamespaceVariable);
  const std::array<char, 32> own = network_namespace();
  if (expected == nullptr || own.front() == '\0' || abi::text_in(own) == expected) return nullptr;
  return "this process is in another network namespace than its `rocemu run`, and cannot reach that from "
         "there. "
         "Use --nodes, or start `rocemu daemon --socket FILE` and use `rocemu run --socket FILE` inside the "
         "namespace";
}

}  // namespace rocemu::os
