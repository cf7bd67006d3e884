#include "emulator/capture/analysis/packet_findings.hpp"

#include "wire/message_rules.hpp"

namespace rocemu::analysis {
namespace {

std::string_view usual_cause(wire::NakCode code, const LoggedRequest* request) {
  const bool is_send = request != nullptr && request->family() == wire::Family::kSend;
  switch (code) {
    case wire::NakCode::kInvalidRequest:
      return is_send ? "The receive buffer is too small, or the path MTUs differ."
                     : "The QP does not allow the operation, an atomic is misaligned, too many reads are "
                       "outstanding, or "
                       "the path MTUs differ.";
    case wire::NakCode::kRemoteAccessError:
      return "The rkey, the address range or the region's rights are wrong.";
    default: return "The responder failed on its own side, most often on a bad receive buffer.";
  }
}

void report_fatal_nak(const Flow& flow, const CapturedPacket& response, const LoggedRequest* request,
                      Findings& findings) {
  const wire::Syndrome syndrome = response.headers.aeth.syndrome;
  std::string subject = fmt::format("PSN {}", response.psn());
  if (request != nullptr) {
    subject = fmt::format("the {} of frame {}", request->fingerprint, request->frame);
    if (request->target.length != 0) subject += fmt::format(", {},", request->target);
  }
  const FindingLocation location{&flow, response.frame, request != nullptr ? request->frame : 0};
  findings.add(Kind::kFatalNak, location,
               "{} refuses {} with NAK {:#04x} ({}), which ends the connection. {}", flow.sender, subject,
               syndrome.raw(), syndrome.nak_code(), usual_cause(syndrome.nak_code(), request));
  if (syndrome.nak_code() == wire::NakCode::kRemoteOperationalError && request != nullptr &&
      request->family() == wire::Family::kSend) {
    findings.add(Kind::kSoftRoce, location,
                 "Linux soft-RoCE also gives this NAK for a send that is larger than its receive buffer, "
                 "where hardware "
                 "gives invalid-request.");
  }
}

}  // namespace

bool check_response_form(const Flow& flow, const CapturedPacket& response, Findings& findings) {
  const wire::Opcode opcode = response.opcode();
  const wire::Syndrome syndrome = response.headers.aeth.syndrome;
  const FindingLocation location{&flow, response.frame};
  // The length of a read response is checked later, against its request.
  if (opcode.family() != wire::Family::kReadResponse &&
      !wire::payload_bounds(opcode, wire::kMaxMtu).contains(response.payload_size)) {
    findings.add(Kind::kBadLength, location, "the {} from {} has a payload.", opcode.name(), flow.sender)
        .expected_and_seen("0 bytes", counted(response.payload_size, "byte"));
    return false;
  }
  const bool is_reserved = syndrome.raw() >= 0x80 || syndrome.kind() == wire::SyndromeKind::kReserved ||
                           (syndrome.kind() == wire::SyndromeKind::kNak &&
                            syndrome.nak_code() >= wire::NakCode::kInvalidRdRequest);
  const bool may_refuse = opcode.family() == wire::Family::kAcknowledge;
  if (!is_reserved && (may_refuse || syndrome.kind() == wire::SyndromeKind::kAck)) return true;
  findings
      .add(Kind::kBadHeader, location, "the {} from {} has a syndrome that it cannot have.", opcode.name(),
           flow.sender)
      .expected_and_seen(may_refuse ? "an ACK, an RNR NAK or a NAK of RC" : "an ACK",
                         fmt::format("{:#04x}", syndrome.raw()));
  return false;
}

void report_nak(Flow& flow, const CapturedPacket& response, const LoggedRequest* request,
                Findings& findings) {
  const wire::Syndrome syndrome = response.headers.aeth.syndrome;
  const FindingLocation location{&flow, response.frame, request != nullptr ? request->frame : 0};
  const std::optional<wire::Psn> rnr_psn = std::exchange(flow.rnr_psn, std::nullopt);
  if (syndrome.kind() == wire::SyndromeKind::kReceiverNotReady) {
    ++flow.stats.rnr_naks;
    flow.rnr_psn = response.psn();
    findings.add(Kind::kRnrNak, location,
                 "{} has no receive posted for PSN {}, and its RNR NAK ({:#04x}) asks {} to wait {}.",
                 flow.sender, response.psn(), syndrome.raw(), flow.receiver,
                 describe_duration(wire::rnr_delay(syndrome.code())));
  } else if (syndrome.nak_code() != wire::NakCode::kSequenceError) {
    ++flow.stats.fatal_naks;
    report_fatal_nak(flow, response, request, findings);
  } else if (++flow.stats.sequence_naks; rnr_psn == response.psn()) {
    findings.add(Kind::kSoftRoce, location,
                 "{} follows its RNR NAK with a sequence NAK for the same PSN, as Linux soft-RoCE does. "
                 "Nothing was lost.",
                 flow.sender);
  } else {
    const std::string loss =
        request == nullptr
            ? ""
            : fmt::format(" Frame {} had it, so it was lost or overtaken behind the capture point.",
                          request->frame);
    findings.add(Kind::kSequenceNak, location,
                 "{} still expects PSN {}, and says so with a sequence NAK ({:#04x}).{}", flow.sender,
                 response.psn(), syndrome.raw(), loss);
  }
}

void report_congestion(const Flow& flow, Findings& findings) {
  const FlowStats& stats = flow.stats;
  if (stats.ecn_marks.count > 0) {
    findings.add(Kind::kEcn, {&flow, stats.ecn_marks.first_frame},
                 "a switch has marked this packet from {} to {} as congested, and {} of {} in all.",
                 flow.sender, flow.receiver, stats.ecn_marks.count, stats.packets.count);
  }
  if (flow.key.service == wire::Service::kCnp && stats.packets.count > 0) {
    findings.add(Kind::kCnp, {&flow, stats.packets.first_frame},
                 "{} asks QP {} at {} to slow down, with {} in all.", flow.sender, flow.key.destination_qp,
                 flow.receiver, counted(stats.packets.count, "CNP"));
  }
}

void report_migration(const Flow& flow, Findings& findings) {
  const Flow* earlier = flow.migrated_from;
  if (earlier == nullptr || flow.stats.packets.count == 0) return;
  findings.add(Kind::kMigration, {&flow, flow.stats.packets.first_frame},
               "the packets for QP {} have migrated to the path from {} to {}. They went from {} to {}.",
               flow.key.destination_qp, flow.sender, flow.receiver, earlier->sender, earlier->receiver);
}

}  // namespace rocemu::analysis
