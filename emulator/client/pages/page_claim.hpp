// Decides whether the daemon can map an MR's pages, and tracks them for as long as the MR is registered.
#pragma once

#include <optional>

#include "emulator/client/pages/memory_map.hpp"
#include "emulator/client/pages/shared_pages.hpp"

namespace rocemu::client::pages {

/// The daemon may write to an MR at any moment, and this process cannot hold that off. So pages are moved, in
/// either direction, only while no other MR touches them.
class PageClaim {
 public:
  /// A claim is made before the daemon learns of the MR, and destroyed after the daemon has deregistered it.
  PageClaim(AddressRange mr, bool moves_private_pages);
  PageClaim(const PageClaim&) = delete;
  PageClaim& operator=(const PageClaim&) = delete;
  ~PageClaim();

  /// Returns pages that the daemon can map, or nothing if the daemon must reach the MR through system calls.
  std::optional<SharedPages> share();

 private:
  AddressRange mr_;
  bool moves_private_pages_;
};

}  // namespace rocemu::client::pages
