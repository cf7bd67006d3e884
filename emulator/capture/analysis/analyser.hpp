// The entry point of the analysis. It takes a capture in one pass, with memory that does not grow with its
// length.
//
// Each packet goes through three stages, a fixed number of packets apart: the filter for merged captures, the
// classifier that sorts packets into flows, and the checker of its flow. That lookahead lets a checker know
// its flow's partner and MTU from the first packet on, even when the capture comes from a pipe.
#pragma once

#include "emulator/capture/analysis/duplicate_filter.hpp"
#include "emulator/capture/analysis/flow_checker.hpp"
#include "emulator/capture/analysis/flow_classifier.hpp"
#include "emulator/capture/analysis/merged_copy_filter.hpp"
#include "emulator/capture/pcap/dissect.hpp"

namespace rocemu::analysis {

/// The figures of the whole capture.
struct Totals {
  std::uint64_t frames = 0;
  Time first_time{};
  Time last_time{};
  /// These two count as Wireshark does, with duplicates and damaged packets included.
  std::uint64_t rdma_packets = 0;
  std::array<std::uint64_t, 256> opcodes{};
  std::uint64_t bad_icrcs = 0;
  /// The RC and XRC packets, without duplicates.
  std::uint64_t reliable_packets = 0;
  Occurrences duplicates;
  Occurrences cut_packets;
  Occurrences foreign_opcodes;
  Occurrences unknown_links;
};

class Analyser {
 public:
  explicit Analyser(const AnalysisOptions& options) : options_{options} {}
  Analyser(const Analyser&) = delete;
  Analyser& operator=(const Analyser&) = delete;

  /// Observers must be added before the first frame.
  void add_observer(Observer& observer);
  bool needs_payload() const { return keeps_payload_; }
  /// Throws if the capture has too many connections.
  void add(const capture::Dissected& frame);
  /// `truncation_reason` is empty for a whole file. Throws if no frame was of a known link type.
  void finish(const std::string& truncation_reason = {});

  const Totals& totals() const { return totals_; }
  Findings& findings() { return findings_; }
  const Findings& findings() const { return findings_; }
  const std::deque<Flow>& flows() const { return classifier_.flows(); }
  bool is_in_scope(const Flow& flow) const;
  /// How often two flows have been compared in the search for partners.
  std::uint64_t pairing_comparisons() const { return classifier_.pairing().comparisons(); }

 private:
  /// The number of packets by which the classifier runs ahead of the checkers.
  static constexpr std::size_t kLookahead = 16'384;
  static constexpr std::size_t kMaxQueued = MergedCopyFilter::kLookahead + kLookahead;

  struct QueuedPacket {
    CapturedPacket packet;
    capture::Dissection dissection{};
    Flow* flow = nullptr;
    bool is_merged_copy = false;
    std::vector<std::byte> payload;
  };

  bool is_trusted(const CapturedPacket& packet) const;
  void classify(QueuedPacket& queued);
  void analyse(const QueuedPacket& queued);
  bool is_in_scope(const Flow* flow, const CapturedPacket& packet) const;
  void report_unusable(const QueuedPacket& queued);
  void count(Flow& flow, const CapturedPacket& packet);
  PacketAnnotation follow(Flow& flow, const CapturedPacket& packet);
  PacketAnnotation follow_response(Flow& flow, const CapturedPacket& response);
  FlowChecker& checker_of(Flow& flow);
  void report_flow(const Flow& flow);
  void report_capture(const std::string& truncation_reason);

  AnalysisOptions options_;
  Totals totals_;
  Findings findings_;
  AnalysisContext context_{.findings = findings_};
  MergedCopyFilter merged_copies_;
  FlowClassifier classifier_{options_, findings_};
  DuplicateFilter duplicates_;
  bool keeps_payload_ = false;
  capture::LinkType unknown_link_{};
  std::uint32_t connections_ = 0;

  /// A ring, with a count for each of the stages that a packet goes through.
  std::vector<QueuedPacket> queue_;
  std::uint64_t queued_ = 0;
  std::uint64_t classified_ = 0;
  std::uint64_t analysed_ = 0;
  /// Indexed by `Flow::index`.
  std::vector<std::unique_ptr<FlowChecker>> checkers_;
};

}  // namespace rocemu::analysis
