// Checks an RC response against the request that it answers: its kind, its PSN, its MSN, and an atomic's
// result.
#pragma once

#include <optional>

#include "emulator/capture/analysis/ack_tracker.hpp"
#include "emulator/capture/analysis/capture_quality.hpp"
#include "emulator/capture/analysis/msn_checker.hpp"
#include "emulator/capture/analysis/read_response_checker.hpp"
#include "emulator/capture/analysis/request_sequence.hpp"

namespace rocemu::analysis {

struct ResponseVerdict {
  bool is_violation = false;
  /// The protocol allowed the response only one MSN, and it has that one.
  bool has_exact_msn = false;
};

class ResponseChecker {
 public:
  ResponseChecker(const Flow& flow, Findings& findings, const RequestSequence& requests,
                  const AckTracker& acks, const CaptureQuality& quality, MsnChecker& msns)
      : flow_{flow},
        findings_{findings},
        requests_{requests},
        acks_{acks},
        quality_{quality},
        msns_{msns},
        reads_{flow, findings, requests} {}

  /// Reports what is wrong with the response. `request` is the logged request at its position, or null.
  ResponseVerdict check(const CapturedPacket& response, PsnPosition position, LoggedRequest* request);
  /// Whether the request could have drawn this response, with this MSN. It reports nothing.
  bool could_answer(const CapturedPacket& response, PsnPosition position, const LoggedRequest& request) const;
  /// Reports a response to a PSN that was never sent. `high` is one past the highest request before it.
  void report_unsent(const CapturedPacket& response, PsnPosition high);

 private:
  bool check_psn_and_kind(const CapturedPacket& response, PsnPosition position, const LoggedRequest* request);
  bool check_atomic_result(const CapturedPacket& response, LoggedRequest& request);

  // These give the response's MSN with the range that it must lie in, or nothing if that cannot be told.
  std::optional<MsnSample> sample_msn(const CapturedPacket& response, PsnPosition position,
                                      const LoggedRequest* request) const;
  std::optional<MsnSample> bound_by_request(MsnSample sample, const CapturedPacket& response,
                                            PsnPosition position, const LoggedRequest& request) const;
  std::optional<MsnSample> bound_without_request(MsnSample sample, const CapturedPacket& response,
                                                 PsnPosition position) const;

  const Flow& flow_;
  Findings& findings_;
  const RequestSequence& requests_;
  const AckTracker& acks_;
  const CaptureQuality& quality_;
  MsnChecker& msns_;
  ReadResponseChecker reads_;
};

}  // namespace rocemu::analysis
