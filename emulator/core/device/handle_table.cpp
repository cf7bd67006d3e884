#include "emulator/core/device/handle_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

abi::Handle HandleTable::unused_handle() {
  while (true) {
    const abi::Handle handle{++last_handle_};
    const auto has_it = [&](const Objects& objects) { return objects.contains(handle); };
    if (handle != abi::Handle::kNone && std::ranges::none_of(by_kind_, has_it)) return handle;
  }
}

abi::Handle HandleTable::next(abi::ObjectKind kind, abi::Handle handle) const {
  const auto found = objects_of(kind).upper_bound(handle);
  return found != objects_of(kind).end() ? found->first : abi::Handle::kNone;
}

const std::shared_ptr<void>& HandleTable::at(abi::ObjectKind kind, abi::Handle handle) const {
  const auto found = objects_of(kind).find(handle);
  if (found == objects_of(kind).end()) {
    throw abi::ErrnoError{
        EINVAL, fmt::format("this context has no {} with handle {}", kind, static_cast<unsigned>(handle))};
  }
  return found->second;
}

}  // namespace rocemu::device
