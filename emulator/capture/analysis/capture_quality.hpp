// What the capture is known to lack of one RC connection. A missing packet is evidence against a peer only if
// the capture would have shown it.
#pragma once

#include "emulator/capture/analysis/flow_checker.hpp"
#include "emulator/capture/analysis/request_sequence.hpp"

namespace rocemu::analysis {

/// More PSNs than any requester is likely to have outstanding.
inline constexpr PsnPosition kLargestWindow = 4096;

class CaptureQuality {
 public:
  /// After a path migration, the connection's past lies in other flows.
  CaptureQuality(const Flow& flow, const AnalysisContext& context, const RequestSequence& requests)
      : context_{context},
        requests_{requests},
        starts_late_{flow.migrated_from != nullptr ||
                     (flow.partner != nullptr && flow.partner->migrated_from != nullptr)} {}

  void note_late_start() { starts_late_ = true; }
  /// Whether the connection was busy before the capture began.
  bool starts_late() const { return starts_late_ || requests_.began_mid_message(); }
  /// Whether requests from before the capture may still be outstanding. They may even have higher PSNs than
  /// the capture has shown.
  bool has_unseen_past() const { return starts_late() && requests_.next() < kLargestWindow; }
  /// Whether the capture has missed packets, of any connection.
  bool misses_packets() const { return context_.misses_packets; }
  /// Whether the responder may have had requests that the capture does not show, for either reason.
  bool may_lack_requests() const { return misses_packets() || has_unseen_past(); }

  /// Marks a violation that missing packets would explain too.
  void mark_inconclusive(Finding& finding) const {
    finding.needs_complete_capture = true;
    if (has_unseen_past()) context_.findings.downgrade(finding);
  }

 private:
  const AnalysisContext& context_;
  const RequestSequence& requests_;
  bool starts_late_;
};

}  // namespace rocemu::analysis
