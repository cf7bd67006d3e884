// A temporary directory of read-only files, which programs read while it is being changed.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace rocemu::sysfs {

struct Entry {
  enum class Kind : std::uint8_t { kDirectory, kFile, kLink };
  Kind kind = Kind::kDirectory;
  /// A file's contents, or a link's target.
  std::string text;

  bool operator==(const Entry&) const = default;
};

/// The keys are absolute paths, so a directory sorts before its contents.
using Entries = std::map<std::string, Entry>;

class TreeOnDisk {
 public:
  /// Writes the tree in the first temporary folder that can hold it. If none can, the error says what was
  /// wrong with each.
  static std::unique_ptr<TreeOnDisk> create(const Entries& entries);

  /// Makes an empty tree in that folder.
  explicit TreeOnDisk(const std::string& parent);
  TreeOnDisk(const TreeOnDisk&) = delete;
  TreeOnDisk& operator=(const TreeOnDisk&) = delete;
  ~TreeOnDisk();

  const std::string& location() const { return location_; }
  /// False once something has cleaned up the temporary directory.
  bool exists() const;
  /// Touches only what differs. A reader finds a file's old contents or its new ones, never a mixture.
  void update(const Entries& wanted);

 private:
  void put(const std::string& path, const Entry& entry) const;

  std::string location_;
  Entries written_;
};

}  // namespace rocemu::sysfs
