#include "emulator/daemon/sysfs/live_tree.hpp"

#include <system_error>

#include "emulator/daemon/sysfs/layout.hpp"

namespace rocemu::sysfs {

std::string LiveTree::show(const std::vector<PortView>& ports) {
  const std::scoped_lock lock{mutex_};
  if (is_closed_) return {};
  if (tree_ && !tree_->exists()) tree_.reset();
  if (!tree_ || ports != shown_) {
    write_tree(lay_out(ports));
    shown_ = ports;
  }
  return tree_->location();
}

void LiveTree::close() {
  const std::scoped_lock lock{mutex_};
  is_closed_ = true;
  tree_.reset();
}

void LiveTree::write_tree(const Entries& entries) {
  try {
    if (tree_) tree_->update(entries);
  } catch (const std::system_error&) {
    // Its folder has filled up, and another may have room.
    tree_.reset();
  }
  if (!tree_) tree_ = TreeOnDisk::create(entries);
}

}  // namespace rocemu::sysfs
