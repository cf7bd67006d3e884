// Runs a capture through the engine's own state machines, and compares what they do with what it shows.
#pragma once

#include "emulator/capture/analysis/findings.hpp"
#include "emulator/capture/replay/shadow_requester.hpp"
#include "emulator/capture/replay/shadow_responder.hpp"

namespace rocemu::replay {

struct ReplaySettings {
  static constexpr std::size_t kDefaultMemoryBytes = std::size_t{64} << 20U;

  /// The responders' hosts wrote nothing themselves, so a read that contradicts a write is a violation.
  bool has_passive_memory = false;
  std::size_t memory_bytes = kDefaultMemoryBytes;
  /// Gets the frames that our responders send. May be empty.
  std::function<void(Bytes frame, Time time)> on_frame;
};

struct Coverage {
  /// RC packets that one of our state machines took in step with the capture.
  std::uint64_t requests = 0;
  std::uint64_t responses = 0;
  /// The bytes of reads and atomics that were compared with earlier writes.
  std::uint64_t compared_bytes = 0;
  std::uint64_t forgotten_pages = 0;
};

class Replayer final : public analysis::Observer {
 public:
  Replayer(ReplaySettings settings, analysis::Findings& findings);

  Coverage coverage() const;

  bool needs_payload() const override { return true; }
  void on_request(const analysis::RequestEvent& request) override;
  void on_read_resized(const Flow& flow, const analysis::LoggedRequest& read) override;
  void on_response(const analysis::ResponseEvent& response) override;
  void on_discontinuity(const Flow& flow) override;

 private:
  /// Our own responder and requester for one captured flow.
  struct Shadow {
    Shadow(const Flow& flow, Replayer& owner)
        : responder{flow, owner.device_, owner.memory_, owner.on_answer_} {}

    ShadowResponder responder;
    std::unique_ptr<ShadowRequester> requester;
    /// The captured MSN minus ours. It holds until our responder is restarted.
    std::optional<std::uint32_t> msn_offset;
    std::uint32_t run = 0;
  };

  Shadow* find(const Flow& flow) const {
    return flow.index < shadows_.size() ? shadows_[flow.index].get() : nullptr;
  }
  void write_frame(const wire::Packet& answer, const analysis::RequestEvent& request) const;
  void compare_answers(Shadow& shadow, const CapturedWqe& wqe, const analysis::ResponseEvent& response);
  void compare_read(const analysis::ResponseEvent& response);
  void compare_atomic(const CapturedWqe& wqe, const analysis::ResponseEvent& response);
  analysis::Finding& add_contradiction(const analysis::ResponseEvent& response, std::uint64_t address,
                                       std::uint64_t write_frame);
  void add_engine_verdict(const CapturedPacket& packet, std::string_view half, const std::string& objection);

  ReplaySettings settings_;
  analysis::Findings& findings_;
  HostMemory memory_;
  BareDevice device_{memory_};
  ShadowResponder::OnAnswer on_answer_;
  /// Indexed by `Flow::index`.
  std::vector<std::unique_ptr<Shadow>> shadows_;
  Coverage coverage_;
  std::uint64_t last_contradicted_read_ = 0;
};

}  // namespace rocemu::replay
