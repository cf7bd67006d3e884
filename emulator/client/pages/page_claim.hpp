// What the library does to a region's pages, for as long as it is registered.
#pragma once

#include <optional>

#include "emulator/client/pages/memory_map.hpp"
#include "emulator/client/pages/shared_pages.hpp"

namespace rocemu::client::pages {

/// The daemon may write to a region at any moment, by a way that nothing here can hold up. So pages are moved
/// only while no other region touches them, in either direction.
class PageClaim {
 public:
  /// It is made before the daemon hears of the region, and destroyed after the daemon has let go of it.
  PageClaim(AddressRange mr, bool moves_private_pages);
  PageClaim(const PageClaim&) = delete;
  PageClaim& operator=(const PageClaim&) = delete;
  ~PageClaim();

  /// Nothing if the daemon has to take the general path.
  std::optional<SharedPages> share();

 private:
  AddressRange mr_;
  bool moves_private_pages_;
};

}  // namespace rocemu::client::pages
