// Analyses a capture in one pass, with memory that does not grow with its length.
#pragma once

#include "emulator/capture/analysis/duplicate_filter.hpp"
#include "emulator/capture/analysis/flow_checker.hpp"
#include "emulator/capture/analysis/flow_classifier.hpp"
#include "emulator/capture/analysis/merged_copy_filter.hpp"
#include "emulator/capture/pcap/dissect.hpp"

namespace rocemu::analysis {

struct Totals {
  std::uint64_t frames = 0;
  Time first_time{};
  Time last_time{};
  /// These two count as Wireshark does, doubles and damaged packets included.
  std::uint64_t rdma_packets = 0;
  std::array<std::uint64_t, 256> opcodes{};
  std::uint64_t bad_icrcs = 0;
  /// Of RC and XRC, without doubles.
  std::uint64_t reliable_packets = 0;
  Occurrences doubles;
  Occurrences cut_packets;
  Occurrences foreign_opcodes;
  Occurrences unknown_links;
};

class Analyser {
 public:
  explicit Analyser(const AnalysisOptions& scope) : scope_{scope} {}
  Analyser(const Analyser&) = delete;
  Analyser& operator=(const Analyser&) = delete;

  /// Before the first frame.
  void add_observer(Observer& observer);
  bool needs_payload() const { return keeps_payload_; }
  /// Throws if the capture has too many connections.
  void add(const capture::Dissected& frame);
  /// `why_broken_off` is empty for a whole file. Throws if no frame was of a known link type.
  void finish(const std::string& why_broken_off = {});

  const Totals& totals() const { return totals_; }
  Findings& findings() { return findings_; }
  const Findings& findings() const { return findings_; }
  const std::deque<Flow>& flows() const { return survey_.flows(); }
  bool is_in_scope(const Flow& flow) const;
  /// How often one flow has been held against another to find its partner.
  std::uint64_t pairing_comparisons() const { return survey_.pairing().comparisons(); }

 private:
  /// Packets by which the survey runs ahead.
  static constexpr std::size_t kLookahead = 16'384;
  static constexpr std::size_t kMostWaiting = MergedCopies::kLookahead + kLookahead;

  struct Waiting {
    CapturedPacket packet;
    capture::Dissection dissection{};
    Flow* flow = nullptr;
    bool is_merged_copy = false;
    std::vector<std::byte> payload;
  };

  bool is_trusted(const CapturedPacket& packet) const;
  void survey(Waiting& waiting);
  void analyse(const Waiting& waiting);
  bool is_in_scope(const Flow* flow, const CapturedPacket& packet) const;
  void report_unusable(const Waiting& waiting);
  void count(Flow& flow, const CapturedPacket& packet);
  PacketAnnotation follow(Flow& flow, const CapturedPacket& packet);
  PacketAnnotation follow_response(Flow& flow, const CapturedPacket& response);
  FlowChecker& checker_of(Flow& flow);
  void report_flow(const Flow& flow);
  void report_capture(const std::string& why_broken_off);

  AnalysisOptions scope_;
  Totals totals_;
  Findings findings_;
  AnalysisContext context_{.findings = findings_};
  MergedCopies merged_copies_;
  Survey survey_{scope_, findings_};
  Doubles doubles_;
  bool keeps_payload_ = false;
  capture::LinkType unknown_link_{};
  std::uint32_t connections_ = 0;

  /// A ring. Each packet is queued, later surveyed, and later still analysed.
  std::vector<Waiting> waiting_;
  std::uint64_t queued_ = 0;
  std::uint64_t surveyed_ = 0;
  std::uint64_t analysed_ = 0;
  /// By the flows' indices.
  std::vector<std::unique_ptr<FlowChecker>> checkers_;
};

}  // namespace rocemu::analysis
