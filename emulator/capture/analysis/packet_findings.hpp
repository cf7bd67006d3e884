// What one packet says by itself: NAKs, congestion marks, and responses that no request could excuse.
#pragma once

#include "emulator/capture/analysis/flow_checker.hpp"

namespace rocemu::analysis {

/// False for a violation.
bool check_response_form(const Flow& flow, const CapturedPacket& response, Findings& findings);

/// `request` is the one at the NAK's PSN, or null.
void report_nak(Flow& flow, const CapturedPacket& response, const LoggedRequest* request, Findings& findings);

// Once for each flow, at the end.
void report_congestion(const Flow& flow, Findings& findings);
void report_migration(const Flow& flow, Findings& findings);

}  // namespace rocemu::analysis
