// What is known to have happened in the captures of Linux soft-RoCE.
#include "tests/capture/capture_script.hpp"

namespace rocemu::test {
namespace {

using analysis::RetryCause;

std::uint64_t sent_again(const analysis::Flow& flow, RetryCause cause) {
  return flow.stats.retransmissions.at(static_cast<std::size_t>(cause));
}

TEST_CASE("Soft-RoCE's captures replay with no divergence, and every RC packet is checked") {
  const std::string name = GENERATE(from_range(soft_roce_names()));
  const Replayed replayed{soft_roce(name)};
  INFO(name << '\n' << replayed.text());
  CHECK(replayed.violations().empty());
  CHECK(replayed.frames_of(Severity::kDamage).empty());
  CHECK(replayed.checked() == replayed.analyser.totals().reliable_packets);
}

TEST_CASE("A capture in which nothing went wrong has no events") {
  const std::string name =
      GENERATE("cm-rping", "cm-rping-vlan", "cm-sidr-udaddy", "rc-ackreq-cadence", "rc-atomics", "rc-ipv6",
               "rc-pingpong", "rc-psn-wrap", "rc-read", "rc-send-variants", "rc-write", "rc-write-imm",
               "uc-pingpong", "uc-write", "ud-pingpong");
  const Replayed replayed{soft_roce(name)};
  INFO(name);
  CHECK(replayed.text(Severity::kEvent).empty());
  CHECK(replayed.connections.size() == 1);
}

TEST_CASE("Each of five losses is found, with the cause of its retransmission") {
  const Replayed replayed{soft_roce("rc-loss")};
  INFO(replayed.text());
  CHECK(replayed.frames_of(Kind::kGap) == Frames{3});
  CHECK(replayed.frames_of(Kind::kSequenceNak) == Frames{6});
  CHECK(replayed.frames_of(Kind::kSuspectedLoss) == Frames{12});
  CHECK(replayed.frames_of(Kind::kResponseGap) == Frames{19});
  CHECK(replayed.frames_of(Kind::kRetransmission) == Frames{7, 15, 21, 26});
  CHECK(replayed.frames_of(Kind::kSoftRoce) == Frames{22});

  const analysis::Flow& requester = replayed.connections.at(0).first();
  CHECK(sent_again(requester, RetryCause::kNak) == 4);
  CHECK(sent_again(requester, RetryCause::kTimeout) == 3);
  CHECK(requester.stats.confirmed_bytes == 6144 + 100 + 101 + 4096 + 8);
}

TEST_CASE("RNR NAKs are events, and the sequence NAK that soft-RoCE adds to each is a note") {
  const Replayed replayed{soft_roce("rc-rnr-nak")};
  INFO(replayed.text());
  CHECK(replayed.frames_of(Kind::kRnrNak).size() == 5);
  CHECK(replayed.frames_of(Kind::kSoftRoce).size() == 5);
  CHECK(replayed.frames_of(Kind::kSequenceNak).empty());
  CHECK(sent_again(replayed.connections.at(0).first(), RetryCause::kRnr) == 10);
}

TEST_CASE("A fatal NAK is put in words, beside the request that it refuses") {
  const auto [name, words] = GENERATE(table<std::string, std::string>({
      {"rc-invalid-request-nak", "refuses the read-request of frame 3"},
      {"rc-remote-access-nak", "The rkey, the address range or the region's rights are wrong"},
      {"rc-remote-op-nak", "larger than its receive buffer"},
  }));
  const Replayed replayed{soft_roce(name)};
  CHECK(replayed.frames_of(Kind::kFatalNak) == Frames{4});
  CHECK_THAT(replayed.text(), has_text(words));
}

TEST_CASE("A UC gap names the message that it has cost") {
  const Replayed replayed{soft_roce("uc-loss")};
  CHECK(replayed.frames_of(Kind::kGap) == Frames{2});
  CHECK_THAT(replayed.text(), has_text("PSN 0x001001 is missing") && has_text("began at frame 1"));
}

TEST_CASE("CM rejections, and a peer that has gone, are events") {
  CHECK_THAT(Replayed{soft_roce("cm-reject")}.text(),
             has_text("TCP port 7175") && has_text("nothing listens there"));
  const Replayed gone{soft_roce("rds-datagrams")};
  INFO(gone.text());
  CHECK(gone.frames_of(Kind::kUnanswered).size() == 1);
  CHECK(gone.frames_of(Kind::kCmUnanswered).size() == 2);
}

TEST_CASE("The same capture gives the same frames from our responder, and they agree with soft-RoCE's") {
  const Recording captured = soft_roce("rc-psn-wrap");
  const auto answers = [&] {
    Recording ours;
    const auto keep = [&](Bytes frame, Time time) { ours.push_back({time, {frame.begin(), frame.end()}}); };
    const Replayed replayed{captured, {.on_frame = keep}};
    return ours;
  };
  const auto responses_in = [](const Recording& recording) {
    std::vector<std::string> responses;
    for (const RecordedFrame& frame : recording) {
      const wire::Packet packet = frame.packet().value();
      if (packet.opcode().is_response()) {
        responses.push_back(fmt::format("{} {} {} {}", packet.opcode(), packet.psn(),
                                        packet.headers.bth.dest_qp, packet.payload.size()));
      }
    }
    return responses;
  };
  const Recording first = answers();
  CHECK(responses_in(first) == responses_in(captured));
  CHECK(std::ranges::equal(first, answers(), {}, &RecordedFrame::bytes, &RecordedFrame::bytes));
}

}  // namespace
}  // namespace rocemu::test
