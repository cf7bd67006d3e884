// Checks the opcode, length and PSN of each response to an RDMA read.
#pragma once

#include <optional>

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/capture/analysis/request_sequence.hpp"

namespace rocemu::analysis {

class ReadResponseChecker {
 public:
  ReadResponseChecker(const Flow& flow, Findings& findings, const RequestSequence& requests)
      : flow_{flow}, findings_{findings}, requests_{requests} {}

  /// `read` is the request that covers `position`. False if the response is wrong, or cannot be placed.
  bool check(const CapturedPacket& response, PsnPosition position, const LoggedRequest& read);

 private:
  /// A response, and the position that would have continued the response before it.
  struct Step {
    std::uint64_t frame = 0;
    PsnPosition position = -1;
    PsnPosition expected = 0;
    std::uint32_t payload_digest = 0;
  };

  bool check_opcode(const CapturedPacket& response, std::uint32_t index, const LoggedRequest& read);
  bool check_length(const CapturedPacket& response, std::uint32_t index, const LoggedRequest& read);
  bool check_sequence(const CapturedPacket& response, PsnPosition position, const LoggedRequest& read);
  Finding& report(Kind kind, std::string_view field, const CapturedPacket& response, std::uint32_t index,
                  const LoggedRequest& read);
  void report_wrong_psn(const Step& step, const LoggedRequest& read);

  const Flow& flow_;
  Findings& findings_;
  const RequestSequence& requests_;
  Step previous_;
  /// The last response that skipped ahead.
  std::optional<Step> jump_;
  bool has_reported_middle_start_ = false;
};

}  // namespace rocemu::analysis
