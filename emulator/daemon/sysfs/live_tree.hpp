// The sysfs tree of one view of the devices.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "emulator/daemon/sysfs/daemon_reader.hpp"
#include "emulator/daemon/sysfs/tree_on_disk.hpp"

namespace rocemu::sysfs {

/// It writes nothing until it is first shown. `close` may be called from another thread than `show`.
class LiveTree {
 public:
  /// Brings the tree up to date, and returns its location. That is empty once the tree is closed.
  std::string show(const std::vector<PortView>& ports);
  /// Removes the files for good.
  void close();

 private:
  void write_tree(const Entries& entries);

  std::mutex mutex_;
  std::vector<PortView> shown_;
  std::unique_ptr<TreeOnDisk> tree_;
  bool is_closed_ = false;
};

}  // namespace rocemu::sysfs
