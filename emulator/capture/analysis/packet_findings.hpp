// The findings that need no PSN order: NAKs, malformed responses, congestion and path migration.
#pragma once

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/capture/analysis/request_log.hpp"

namespace rocemu::analysis {

/// Checks a response's syndrome, and that an ACK has no payload. False for a violation.
bool check_response_form(const Flow& flow, const CapturedPacket& response, Findings& findings);

/// Counts and explains a NAK. `request` is the one at its PSN, or null.
void report_nak(Flow& flow, const CapturedPacket& response, const LoggedRequest* request, Findings& findings);

// These are called once for each flow, at the end of the capture.
void report_congestion(const Flow& flow, Findings& findings);
void report_migration(const Flow& flow, Findings& findings);

}  // namespace rocemu::analysis
