// The objects of one context, by kind and by handle.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "emulator/abi/control.hpp"

namespace rocemu::device {

/// Handles come from the client, so each lookup checks the kind too. An object type names its kind in
/// `kKind`.
class HandleTable {
 public:
  /// A handle that no object of any kind has.
  abi::Handle unused_handle();
  void insert(abi::ObjectKind kind, abi::Handle handle, std::shared_ptr<void> object) {
    objects_of(kind).emplace(handle, std::move(object));
  }
  void erase(abi::ObjectKind kind, abi::Handle handle) { objects_of(kind).erase(handle); }

  bool contains(abi::ObjectKind kind, abi::Handle handle) const { return objects_of(kind).contains(handle); }
  std::size_t count(abi::ObjectKind kind) const { return objects_of(kind).size(); }
  /// The lowest handle of that kind above `handle`, or `kNone`. Starting from `kNone` visits them all.
  abi::Handle next(abi::ObjectKind kind, abi::Handle handle) const;

  // These three throw `ErrnoError` if there is no such object.

  /// Whether another object holds a share of this one.
  bool is_in_use(abi::ObjectKind kind, abi::Handle handle) const { return at(kind, handle).use_count() > 1; }
  /// `kind` must be one under which only this type is inserted.
  template <typename Object>
  std::shared_ptr<Object> find(abi::Handle handle, abi::ObjectKind kind = Object::kKind) const {
    return std::static_pointer_cast<Object>(at(kind, handle));
  }
  /// Null for `kNone`.
  template <typename Object>
  std::shared_ptr<Object> find_if_given(abi::Handle handle, abi::ObjectKind kind = Object::kKind) const {
    return handle != abi::Handle::kNone ? find<Object>(handle, kind) : nullptr;
  }

 private:
  using Objects = std::map<abi::Handle, std::shared_ptr<void>>;

  Objects& objects_of(abi::ObjectKind kind) { return by_kind_.at(static_cast<std::size_t>(kind)); }
  const Objects& objects_of(abi::ObjectKind kind) const {
    return by_kind_.at(static_cast<std::size_t>(kind));
  }
  const std::shared_ptr<void>& at(abi::ObjectKind kind, abi::Handle handle) const;

  std::array<Objects, abi::kObjectKinds> by_kind_;
  std::uint32_t last_handle_ = 0;
};

}  // namespace rocemu::device
