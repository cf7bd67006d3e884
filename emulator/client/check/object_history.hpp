// Where each verbs object was created and destroyed, for leaks and for uses after destruction.
#pragma once

#include <deque>
#include <string_view>
#include <unordered_map>

#include "emulator/client/check/checked_device.hpp"
#include "emulator/client/common/call_site.hpp"

namespace rocemu::client::check {

/// Objects go by the pointer that the program holds.
class ObjectHistory {
 public:
  /// `kind` has static storage, as in "CQ". `device` is null for an object of librdmacm.
  void add(const void* object, std::string_view kind, const CheckedDevice* device, CallSite& site);
  void forget(const void* object) { live_.erase(object); }
  /// `storage` came from `operator new`, and its object has been destroyed. It is kept for a while, so that
  /// no new object gets the address, and so that the inline verbs still find their way into the library.
  void remove(const void* object, void* storage, CallSite& site);
  /// Reports the objects that the device is closed with, which count as destroyed from now on. Its `context`
  /// is left for `remove`.
  void remove_all(const CheckedDevice& device, const void* context, CallSite& site);

  bool is_destroyed(const void* object) const { return destroyed_.contains(object); }
  /// `use` continues the sentence, as in "it is passed to ibv_poll_cq".
  void report_use(const void* object, std::string_view use, CallSite& site) const;
  void report_leaks_at_exit() const { report_leaks(nullptr); }

 private:
  struct Record {
    std::string_view kind;
    const CheckedDevice* device = nullptr;
    CallSite* created_at = nullptr;
    CallSite* destroyed_at = nullptr;
    /// Null for an object whose device was closed. The program was left with that memory.
    void* storage = nullptr;
  };

  void remember(const void* object, const Record& record);
  void report_leaks(const CheckedDevice* closed) const;

  std::unordered_map<const void*, Record> live_;
  std::unordered_map<const void*, Record> destroyed_;
  std::deque<const void*> in_order_of_destruction_;
};

}  // namespace rocemu::client::check
