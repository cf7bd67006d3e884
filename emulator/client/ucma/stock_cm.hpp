// Passes a call on to the system's librdmacm, unless a fault rule fails it first.
#pragma once

#include <rdma/rdma_cma.h>

#include <atomic>
#include <type_traits>

#include "emulator/client/check/checker.hpp"
#include "emulator/client/common/call_rules.hpp"
#include "emulator/client/common/stock_libraries.hpp"

namespace rocemu::client::ucma {

/// `Hook` is this library's function of that name.
template <auto Hook>
auto stock_cm_function(const char* name, const char* version) {
  static constinit std::atomic<void*> stock = nullptr;
  if (stock.load() == nullptr) stock = find_stock_function("librdmacm.so.1", name, version);
  return reinterpret_cast<decltype(Hook)>(stock.load());
}

/// `id` is the one that the call acts on, or null.
template <auto Hook, typename... Arguments>
auto call_stock_cm(const char* name, const char* version, const rdma_cm_id* id, Arguments... arguments) {
  using Result = decltype(Hook(arguments...));
  if (may_fail_call(name)) {
    const bool has_device = id != nullptr && id->verbs != nullptr;
    if (error_by_rule(name, has_device ? be64toh(ibv_get_device_guid(id->verbs->device)) : 0) != 0) {
      if constexpr (std::is_pointer_v<Result>)
        return Result{};
      else
        return -1;
    }
  }
  return stock_cm_function<Hook>(name, version)(arguments...);
}

/// Tells the check for leaks about an id or an event channel, unless it is null.
template <typename Object>
Object* note_created(Object* object) {
  check::Checker::start_if_wanted();
  if (check::Checker* checker = check::Checker::get(); checker != nullptr && object != nullptr)
    checker->note_cm_created(object,
                             std::is_same_v<Object, rdma_cm_id> ? "rdma_cm id" : "rdma_cm event channel");
  return object;
}

/// Call this before the object is freed, since another thread may then get its address.
inline void note_destroyed(const void* object) {
  if (check::Checker* checker = check::Checker::get()) checker->note_cm_destroyed(object);
}

}  // namespace rocemu::client::ucma

/// The body of a hook. `minor` ends the version of the function's symbol.
#define ROCEMU_STOCK_CM(function, minor, id, ...)                                \
  ::rocemu::client::ucma::call_stock_cm<function>(#function, "RDMACM_1." #minor, \
                                                  id __VA_OPT__(, ) __VA_ARGS__)
