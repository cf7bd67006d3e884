// A design with no host: one RC QP and one MR whose numbers are fixed, and a way to reset it.
#pragma once

#include <functional>

#include "emulator/conformance/peer.hpp"
#include "emulator/conformance/verdict.hpp"

namespace rocemu::conformance {

struct FixedDesign {
  PeerQp qp;
  PeerRegion region;
  AccessFlags operations;
};

class FixedPeer final : public TestedPeer {
 public:
  FixedPeer(const FixedDesign& design, std::function<void()> reset_design)
      : design_{design},
        traits_{.name = "a design with no host",
                .mtus = {design.qp.mtu},
                .reads = design.qp.reads,
                .operations = design.operations},
        reset_design_{std::move(reset_design)} {}

  const PeerTraits& traits() const override { return traits_; }
  PeerHost* host() override { return nullptr; }
  PeerRegion reset() override { return design_.region; }

  // A reset can be slow, so the cases that are skipped here get none.
  PeerQp create_qp(const PeerQpSettings& settings, PeerQp proposal) override {
    if (settings.type != abi::QpType::kRc) throw CaseSkip{fmt::format("it needs a {} QP", settings.type)};
    if (settings.psn && settings.psn != design_.qp.receive_psn)
      throw CaseSkip{fmt::format("it needs a QP that starts at the PSN {}", *settings.psn)};
    if (settings.state != abi::QpState::kReadyToSend || settings.access ||
        (settings.reads && proposal.reads != design_.qp.reads))
      throw CaseSkip{"it needs a QP with other attributes than the design's"};
    reset_design_();
    return design_.qp;
  }

 private:
  FixedDesign design_;
  PeerTraits traits_;
  std::function<void()> reset_design_;
};

}  // namespace rocemu::conformance
