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

/// By absolute path, which puts a directory before what it holds.
using Entries = std::map<std::string, Entry>;

class TreeOnDisk {
 public:
  /// In the first temporary folder that can hold it. Throws what was wrong with each, if none can.
  static std::unique_ptr<TreeOnDisk> create(const Entries& entries);

  /// An empty one, in that folder.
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
