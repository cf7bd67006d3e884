// A short record of each packet, for the page. It goes to a temporary file, because what is worth drawing is
// only known at the end, and memory must not grow with the capture.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>

#include "emulator/capture/analysis/observer.hpp"

namespace rocemu::report {

struct TraceRow {
  enum class Role : std::uint8_t { kRequest, kResponse, kRetransmission, kNak, kDamaged };

  const analysis::Flow* flow = nullptr;
  std::uint64_t frame = 0;
  Time time{};
  std::optional<analysis::PsnPosition> position;
  wire::Psn psn;
  wire::Aeth aeth;
  std::uint32_t payload_size = 0;
  wire::Opcode opcode;
  Role role{};
  /// The name of a CM message, or null. It points to a literal, so it survives the trip through the file.
  const char* name = nullptr;

  /// The flow in which `position` counts.
  const analysis::Flow* requester() const { return opcode.is_response() ? flow->partner : flow; }
};

/// The CSS class that gives a packet its colour.
inline std::string_view class_of(TraceRow::Role role) {
  constexpr std::array kClasses{"request", "response", "again", "nak", "damaged"};
  return kClasses.at(static_cast<std::size_t>(role));
}

class Trace final : public analysis::Observer {
 public:
  /// Throws if it cannot make its file.
  Trace();

  void on_packet(const analysis::Flow* flow, const analysis::CapturedPacket& packet,
                 const analysis::PacketAnnotation& annotation) override;
  /// Visits the rows in the order of the capture. Throws if the file could not be written.
  void for_each(const std::function<void(const TraceRow&)>& visit);

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::ignore = std::fclose(file); }
  };

  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace rocemu::report
