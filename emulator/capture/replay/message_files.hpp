// Writes the data of each send, write and read to a file of its own.
#pragma once

#include <filesystem>
#include <set>

#include "emulator/capture/analysis/observer.hpp"

namespace rocemu::replay {

/// A file is named by its message's first frame and kind, as in "00000017-read.bin". It ends in ".partial"
/// instead if the capture lacks any of its bytes.
class MessageFiles final : public analysis::Observer {
 public:
  /// Makes the folder. Throws if it cannot, or if it already holds anything.
  explicit MessageFiles(std::filesystem::path folder);

  bool needs_payload() const override { return true; }
  void on_request(const analysis::RequestEvent& request) override;
  void on_message(const analysis::Flow& flow, const analysis::RdmaMessage& message) override;
  void on_response(const analysis::ResponseEvent& response) override;

 private:
  std::filesystem::path path_of(std::uint64_t frame, std::string_view kind, std::string_view ending) const;
  void store(std::uint64_t frame, std::string_view kind, std::uint64_t offset, Bytes data) const;
  /// Gives the file its final name, unless a packet was cut.
  void complete(std::uint64_t frame, std::string_view kind);

  std::filesystem::path folder_;
  /// The first frames of the messages in progress that have a cut packet.
  std::set<std::uint64_t> cut_;
};

}  // namespace rocemu::replay
