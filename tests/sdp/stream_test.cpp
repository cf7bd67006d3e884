// One SDP stream, with the test as its peer, in virtual time.
#include "tests/support/sdp_pair.hpp"
#include "tests/support/test.hpp"

namespace rocemu::test {
namespace {

using namespace std::chrono_literals;
using wire::SdpMessage;
using wire::SdpMid;

class SdpScript {
 public:
  static constexpr std::uint16_t kBufs = 8;

  explicit SdpScript(std::uint16_t peer_bufs = 100)
      : side{{.buffer_size = 128, .max_buffer_size = 512, .zero_copy_threshold = 1000, .keepalive = 60s},
             kBufs} {
    side.stream.greeting(SdpMid::kHello);
    side.stream.start({.bsdh = {.bufs = peer_bufs}, .receive_size = 116}, now);
  }

  /// The message as a sound peer would send it now.
  SdpMessage from_peer(SdpMid mid, std::uint32_t payload_size = 0, std::uint32_t size = 0) const {
    return {.bsdh = {.mid = mid,
                     .bufs = 100,
                     .length = SdpMessage::header_size(mid) + payload_size,
                     .mseq = injected_ + 1,
                     .mseq_ack = seen_},
            .size = size,
            .payload = Bytes{payload_}.first(payload_size)};
  }

  void inject(const SdpMessage& message) {
    std::array<std::byte, 1024> buffer{};
    injected_ = injected_ + 1;
    const bool has_fitted = side.receive(message.write(buffer), now);
    REQUIRE(has_fitted);
  }
  void inject(SdpMid mid, std::uint32_t payload_size = 0, std::uint32_t size = 0) {
    inject(from_peer(mid, payload_size, size));
  }
  void inject_advert(std::uint32_t length, std::uint32_t carried = 10, std::uint64_t address = 0x1000) {
    SdpMessage message = from_peer(SdpMid::kSrcAvail, carried);
    message.advert = {.length = length, .rkey = 7, .address = address};
    inject(message);
  }

  /// The result is valid until the next call.
  SdpMessage expect(SdpMid mid) {
    side.post(now);
    REQUIRE_FALSE(side.sends.empty());
    last_ = std::move(side.sends.front());
    side.sends.pop_front();
    const SdpMessage message = SdpMessage::parse(last_).value();
    REQUIRE(message.bsdh.mid == mid);
    seen_ = message.bsdh.mseq;
    return message;
  }
  void expect_silence() {
    side.post(now);
    REQUIRE(side.sends.empty());
  }

  void advance(Time duration) { side.stream.expire(now += duration); }
  void complete_reads() {
    for (; !side.reads.empty(); side.reads.pop_front()) side.stream.on_read_completed(now);
  }

  Time now{};
  SdpSide side;

 private:
  std::array<std::byte, 512> payload_{};
  SdpSide::Message last_;
  wire::Mseq injected_;
  wire::Mseq seen_;
};

TEST_CASE("SDP keeps two credits from Data, and the last from DisConn", "[sdp]") {
  SdpScript s{3};
  s.side.write(50);
  CHECK(s.expect(SdpMid::kData).payload.size() == 50);
  s.side.write(30);
  s.side.stream.shut_down();
  s.expect_silence();

  SdpMessage update = s.from_peer(SdpMid::kData);
  update.bsdh.bufs = 3;
  s.inject(update);
  const wire::Bsdh data = s.expect(SdpMid::kData).bsdh;
  CHECK(std::tuple{data.length, data.bufs, data.mseq.raw(), data.mseq_ack.raw()} == std::tuple{46, 8, 2, 1});
  s.expect(SdpMid::kDisConn);
  s.expect_silence();
  CHECK(s.side.stream.abort().has_value());
  CHECK_FALSE(s.side.stream.abort().has_value());
}

TEST_CASE("SDP gives credit back only for what the reader has consumed", "[sdp]") {
  SdpScript s;
  for (int count = 0; count < 6; ++count) s.inject(SdpMid::kData, 20);
  s.expect_silence();
  CHECK(s.side.read(19) == 19);
  s.expect_silence();
  CHECK(s.side.read(1) == 1);
  const wire::Bsdh update = s.expect(SdpMid::kData).bsdh;
  CHECK(std::tuple{update.length, update.bufs, update.mseq_ack.raw()} == std::tuple{16, 3, 6});
}

TEST_CASE("SDP answers ChRcvBuf once the smaller buffers are used up, and a refusal at once", "[sdp]") {
  SdpScript s;
  s.inject(SdpMid::kChRcvBuf, 0, 50);
  CHECK(s.expect(SdpMid::kChRcvBufAck).size == 112);
  s.inject(SdpMid::kChRcvBuf, 0, UINT32_MAX);
  for (int count = 0; count < SdpScript::kBufs; ++count) {
    s.side.post(s.now);
    while (!s.side.sends.empty()) s.expect(SdpMid::kData);
    s.inject(SdpMid::kData);
  }
  CHECK(s.expect(SdpMid::kChRcvBufAck).size == 496);
  s.inject(SdpMid::kData, 496);
  CHECK(s.side.read(1000) == 496);
}

TEST_CASE("SDP asks for larger buffers when it fills one, and uses them only once granted", "[sdp]") {
  SdpScript s;
  s.side.write(200);
  CHECK(s.expect(SdpMid::kData).payload.size() == 100);
  CHECK(s.expect(SdpMid::kChRcvBuf).size == 65520);
  CHECK(s.expect(SdpMid::kData).payload.size() == 100);
  s.inject(SdpMid::kChRcvBufAck, 0, 300);
  s.side.write(400);
  CHECK(s.expect(SdpMid::kData).payload.size() == 300);
  CHECK(s.expect(SdpMid::kData).payload.size() == 100);
  s.expect_silence();
}

TEST_CASE("SDP cancels a SrcAvail that makes no progress", "[sdp]") {
  SdpScript s;
  s.side.write(1000);
  const SdpMessage stale = s.from_peer(SdpMid::kSendSm);
  const SdpMessage offer = s.expect(SdpMid::kSrcAvail);
  CHECK(std::tuple{offer.advert.length, offer.advert.rkey, offer.payload.size()} ==
        std::tuple{1000, SdpSide::kRkey, 64});
  s.inject(stale);
  s.advance(999ms);
  s.inject(SdpMid::kRdmaRdCompl, 0, 900);
  s.advance(999ms);
  s.expect_silence();
  s.advance(1ms);
  s.expect(SdpMid::kSrcAvailCancel);

  SECTION("and copies the rest after SendSm") {
    s.inject(SdpMid::kSendSm);
    const Bytes rest = s.expect(SdpMid::kData).payload;
    CHECK(std::pair{rest.size(), rest.front()} == std::pair{std::size_t{36}, SdpSide::byte_at(964)});
  }
  SECTION("and has nothing left if the last RdmaRdCompl has crossed the cancel") {
    s.inject(SdpMid::kRdmaRdCompl, 0, 36);
    s.advance(1h);
    s.expect_silence();
  }
  SECTION("and gives up if no answer comes") {
    s.advance(29s);
    CHECK_THROWS_WITH(s.advance(1s), "the peer has not answered SrcAvailCancel for 30 s");
  }
}

TEST_CASE("SDP answers a cancel only when its reads have completed", "[sdp]") {
  SdpScript s;
  s.inject_advert(5000);
  s.expect_silence();
  REQUIRE(s.side.reads.size() == clients::sdp::kReadDepth);
  CHECK(std::pair{s.side.reads[0].address, s.side.reads[1].address} == std::pair{0x100AUL, 0x110AUL});
  s.inject(SdpMid::kSrcAvailCancel);
  s.expect_silence();
  s.complete_reads();
  CHECK(s.expect(SdpMid::kRdmaRdCompl).size == 1024);
  s.expect(SdpMid::kSendSm);
  CHECK(s.side.reads.empty());
}

TEST_CASE("The SDP side that closes first acknowledges the peer's DisConn, and then disconnects", "[sdp]") {
  SdpScript s;
  s.side.stream.shut_down();
  s.expect(SdpMid::kDisConn);
  s.side.stream.on_send_completed();
  s.inject(SdpMid::kData, 5);
  s.inject(SdpMid::kDisConn);
  CHECK((s.side.stream.is_closed() && !s.side.stream.is_at_end()));
  CHECK(s.expect(SdpMid::kData).bsdh.mseq_ack.raw() == 2);
  CHECK_FALSE(s.side.stream.should_disconnect());
  s.side.stream.on_send_completed();
  CHECK(s.side.stream.should_disconnect());
  CHECK(s.side.read(100) == 5);
  CHECK(s.side.stream.is_at_end());
}

TEST_CASE("The SDP side that closes second needs to know that its DisConn has arrived", "[sdp]") {
  SdpScript s;
  s.inject(SdpMid::kDisConn);
  s.side.stream.shut_down();
  s.expect(SdpMid::kDisConn);
  CHECK_FALSE(s.side.stream.is_closed());
  SECTION("by its completion") { s.side.stream.on_send_completed(); }
  SECTION("by an MSeqAck") { s.inject(SdpMid::kData); }
  CHECK((s.side.stream.is_closed() && !s.side.stream.should_disconnect()));
}

TEST_CASE("SDP does not answer AbortConn, since the peer's QP may be gone", "[sdp]") {
  SdpScript s;
  CHECK_THROWS_WITH(s.inject(SdpMid::kAbortConn), "the peer aborted the connection");
  CHECK_FALSE(s.side.stream.abort().has_value());
}

TEST_CASE("SDP sends one keepalive at a time, and only to a silent peer", "[sdp]") {
  SdpScript s;
  clients::sdp::SdpStream& stream = s.side.stream;
  s.advance(59s);
  s.inject(SdpMid::kData);
  CHECK(stream.next_deadline() == 119s);
  CHECK_FALSE(stream.take_keepalive(118s));
  CHECK(stream.take_keepalive(119s));
  s.inject(SdpMid::kData);
  CHECK_FALSE(stream.take_keepalive(1h));
  stream.on_keepalive_completed(1h);
  CHECK(stream.next_deadline() == 1h + 60s);
}

TEST_CASE("An SDP message that breaks the protocol is named, and none of its bytes are delivered", "[sdp]") {
  SdpScript s;
  SdpMessage message = s.from_peer(SdpMid::kData, 10);
  std::string cause;
  SECTION("a length that lies") {
    message.bsdh.length = GENERATE(0U, 25U, 27U, UINT32_MAX);
    cause = "bad length: the BSDH says";
  }
  SECTION("a control message with a payload") {
    message.bsdh.mid = SdpMid::kDisConn;
    cause = "bad length: DisConn has 26 bytes, not 16";
  }
  SECTION("an MSeq that repeats or skips") {
    message.bsdh.mseq = wire::Mseq{GENERATE(0U, 2U)};
    cause = "where 1 was due";
  }
  SECTION("an MSeqAck for what was never sent") {
    message.bsdh.mseq_ack = wire::Mseq{GENERATE(1U, UINT32_MAX)};
    cause = "MSeqAck";
  }
  SECTION("credits that are taken back") {
    s.side.write(1);
    s.expect(SdpMid::kData);
    message.bsdh.bufs = 0;
    cause = "took back credits";
  }
  SECTION("an overrun, even if more credit is on its way") {
    for (int count = 0; count < SdpScript::kBufs; ++count) s.inject(SdpMid::kData);
    s.side.post(s.now);
    REQUIRE(s.side.sends.size() == 1);
    message = s.from_peer(SdpMid::kData, 10);
    cause = "overran its credits: it sent MSeq 9, and had credit up to 8";
  }
  SECTION("a message that is unknown or unsupported") {
    message.bsdh.mid = GENERATE(SdpMid::kHello, SdpMid::kSinkAvail, SdpMid{0x55});
    cause = "not supported";
  }
  SECTION("Data after DisConn") {
    s.inject(SdpMid::kDisConn);
    message = s.from_peer(SdpMid::kData, 10);
    cause = "Data after its DisConn";
  }
  SECTION("bytes or their end during an advert") {
    s.inject_advert(100);
    s.side.read(10);
    message = GENERATE(true, false) ? s.from_peer(SdpMid::kData, 10) : s.from_peer(SdpMid::kDisConn);
    cause = "while its SrcAvail was still open";
  }
  SECTION("an advert that carries no bytes, or more than it offers") {
    message = s.from_peer(SdpMid::kSrcAvail, GENERATE(0U, 11U));
    message.advert.length = 10;
    cause = "SrcAvail has a bad length";
  }
  SECTION("an advert that wraps") {
    message = s.from_peer(SdpMid::kSrcAvail, 1);
    message.advert = {.length = 10, .address = UINT64_MAX - 5};
    cause = "past the end of the address space";
  }
  SECTION("more bytes read than offered") {
    s.side.write(1000);
    s.expect(SdpMid::kSrcAvail);
    message = s.from_peer(SdpMid::kRdmaRdCompl, 0, 937);
    cause = "reports 937 bytes, and only 936 were left";
  }
  SECTION("an answer to no question") {
    message = s.from_peer(GENERATE(SdpMid::kRdmaRdCompl, SdpMid::kChRcvBufAck));
    cause = "while no";
  }
  SECTION("two resizes at once") {
    s.inject(SdpMid::kChRcvBuf, 0, 200);
    message = s.from_peer(SdpMid::kChRcvBuf, 0, 300);
    cause = "a second ChRcvBuf";
  }
  CHECK_THROWS_WITH(s.inject(message), has_text(cause));
  CHECK(s.side.stream.front().empty());
}

}  // namespace
}  // namespace rocemu::test
