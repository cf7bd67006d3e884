#include "emulator/core/transport/counters.hpp"

namespace rocemu::transport {

std::string_view describe(Counter counter) {
  using enum Counter;
  switch (counter) {
    case kSentPackets: return "sent_pkts";
    case kSentBytes: return "sent_bytes";
    case kReceivedPackets: return "rcvd_pkts";
    case kReceivedBytes: return "rcvd_bytes";
    case kCompletedSends: return "completed_sends";
    case kCompletedReceives: return "completed_recvs";
    case kWritesServed: return "rx_write_requests";
    case kReadsServed: return "rx_read_requests";
    case kAtomicsServed: return "rx_atomic_requests";
    case kFlushesServed: return "rx_flush_requests";
    case kAtomicWritesServed: return "rx_atomic_write_requests";
    case kRetransmittedPackets: return "retransmitted_pkts";
    case kDuplicateRequests: return "duplicate_request";
    case kOutOfSequenceRequests: return "out_of_seq_request";
    case kSequenceNaksReceived: return "rcvd_seq_err";
    case kImplicitNaks: return "implied_nak_seq_err";
    case kAckTimeouts: return "local_ack_timeout_err";
    case kLossProbes: return "roce_adp_retrans";
    case kRnrNaksSent: return "send_rnr_err";
    case kRnrNaksReceived: return "rcvd_rnr_err";
    case kRetriesExceeded: return "retry_exceeded_err";
    case kRnrRetriesExceeded: return "retry_rnr_exceeded_err";
    case kQpFailures: return "qp_failures";
    case kPathMigrations: return "path_migrations";
    case kMarkedPackets: return "np_ecn_marked_roce_packets";
    case kCnpsSent: return "np_cnp_sent";
    case kCnpsHandled: return "rp_cnp_handled";
    case kCnpsIgnored: return "rp_cnp_ignored";
    case kAcceptedBadIcrc: return "accepted_bad_icrc";
    case kTraceGaps: return "trace_gaps";
    case kQueueMarks: return "switch_ecn_marks";
    case kDropByRule: return "drop_by_rule";
    case kDropQueueFull: return "drop_queue_full";
    case kCqOverruns: return "cq_overruns";
    case kLostEvents: return "lost_events";
    case kLinkDowned: return "link_downed";
    case kCaptureGaps: return "capture_gaps";
    case kMulticastPackets: return "multicast_rcv_packets";
    case kRawFramesSent: return "raw_tx_pkts";
    case kRawFramesReceived: return "raw_rx_pkts";
    case kTsoSegments: return "raw_tx_tso_pkts";
    case kCmSentRequests: return "cm_tx_req";
    case kCmSentMras: return "cm_tx_mra";
    case kCmSentRejects: return "cm_tx_rej";
    case kCmSentReplies: return "cm_tx_rep";
    case kCmSentReadyToUse: return "cm_tx_rtu";
    case kCmSentDisconnectRequests: return "cm_tx_dreq";
    case kCmSentDisconnectReplies: return "cm_tx_drep";
    case kCmSentSidrRequests: return "cm_tx_sidr_req";
    case kCmSentSidrReplies: return "cm_tx_sidr_rep";
    case kCmReceivedRequests: return "cm_rx_req";
    case kCmReceivedMras: return "cm_rx_mra";
    case kCmReceivedRejects: return "cm_rx_rej";
    case kCmReceivedReplies: return "cm_rx_rep";
    case kCmReceivedReadyToUse: return "cm_rx_rtu";
    case kCmReceivedDisconnectRequests: return "cm_rx_dreq";
    case kCmReceivedDisconnectReplies: return "cm_rx_drep";
    case kCmReceivedSidrRequests: return "cm_rx_sidr_req";
    case kCmReceivedSidrReplies: return "cm_rx_sidr_rep";
    case kCmRetries: return "cm_retries";
    case kCmDuplicates: return "cm_duplicates";
    case kCmTimeouts: return "cm_timeouts";
    case kCmStaleConnections: return "cm_stale_connections";
    case kDropNotRoce: return "drop_not_roce";
    case kDropTruncated: return "drop_truncated";
    case kDropBadIpHeader: return "drop_bad_ip_header";
    case kDropBadIpChecksum: return "drop_bad_ip_checksum";
    case kDropFragment: return "drop_fragment";
    case kDropBadLength: return "drop_bad_length";
    case kDropBadVersion: return "drop_bad_version";
    case kDropBadIcrc: return "drop_bad_icrc";
    case kDropWrongMac: return "drop_wrong_mac";
    case kDropWrongVlan: return "drop_wrong_vlan";
    case kDropWrongIp: return "drop_wrong_ip";
    case kDropUnknownQp: return "drop_unknown_qp";
    case kDropWrongTransport: return "drop_wrong_transport";
    case kDropQpState: return "drop_qp_state";
    case kDropWrongPeer: return "drop_wrong_peer";
    case kDropWrongPort: return "drop_wrong_port";
    case kDropBadMigration: return "drop_bad_migration";
    case kDropBadPkey: return "drop_bad_pkey";
    case kDropBadQkey: return "drop_bad_qkey";

    case kDropStaleResponse: return "drop_stale_response";
    case kDropOutOfSequenceResponse: return "drop_out_of_seq_response";
    case kDropForgottenDuplicate: return "drop_forgotten_duplicate";
    case kDropNoReceive: return "drop_no_receive";
    case kDropInvalidRequest: return "drop_invalid_request";
    case kDropAccessDenied: return "drop_access_denied";
    case kDropReceiveError: return "drop_receive_error";
    case kDropNotJoined: return "drop_not_joined";
    case kDropDeviceRemoved: return "drop_device_removed";
    case kDropBadMad: return "drop_bad_mad";
    case kDropCmUnexpected: return "drop_cm_unexpected";
    case kDropCmBacklogFull: return "drop_cm_backlog_full";
    case kDropCmOutboxFull: return "drop_cm_outbox_full";
    case kDropNoFlowRule: return "drop_no_flow_rule";
    case kDropByFlowRule: return "drop_by_flow_rule";
    case kDropLinkDown: return "drop_link_down";
    case kDropNoNeighbour: return "drop_no_neighbour";
    case kDropTooLarge: return "drop_too_large";
    case kDropMissed: return "drop_missed";
    case kDropUnsent: return "drop_unsent";
  }
  return "unknown";
}

}  // namespace rocemu::transport
