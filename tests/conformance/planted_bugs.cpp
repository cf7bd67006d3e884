// Peers that each break one rule, and the case that must find it.
#include "tests/conformance/quirks.hpp"
#include "wire/congestion.hpp"
#include "wire/mad.hpp"

namespace rocemu::test {
namespace {

using namespace conformance;
using enum wire::Operation;
using wire::Family;
using wire::Psn;
using wire::Syndrome;

constexpr Syndrome kGapNak = Syndrome::nak(wire::NakCode::kSequenceError);

void place(CorePeer& peer, const ScriptPacket& write) {
  copy_bytes(write.payload, peer.memory({write.reth.address, write.payload.size()}));
}

template <typename Message>
bool is(const ScriptPacket& packet) {
  wire::Mad mad;
  return !parse_mad(packet.payload, mad) && std::holds_alternative<Message>(mad.message);
}

template <typename Message, typename Change>
void edit(ScriptPacket& packet, Change change) {
  wire::Mad mad;
  if (parse_mad(packet.payload, mad) || !std::holds_alternative<Message>(mad.message)) return;
  change(std::get<Message>(mad.message));
  copy_bytes(serialize(mad), packet.payload);
}

std::vector<PlantedBug> sequence_bugs() {
  return {
      {"the MSN does not count writes",
       "responder.msn-writes",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              peer.count +=
                  p.family() == Family::kWrite && p.bth.opcode.ends_message() && !peer.is_duplicate(p) ? 1U
                                                                                                       : 0U;
              return true;
            },
        .leaving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.aeth.msn -= peer.count;
              return true;
            }}},
      {"the MSN counts packets",
       "responder.msn-sends",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              peer.count += p.bth.opcode.ends_message() ? 0U : 1U;
              return true;
            },
        .leaving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.aeth.msn += peer.count;
              return true;
            }}},
      {"the MSN counts duplicates",
       "responder.msn-duplicates",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              peer.count += peer.is_duplicate(p) ? 1U : 0U;
              return true;
            },
        .leaving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.aeth.msn += peer.count;
              return true;
            }}},
      {"the MSN lags by one",
       "responder.msn-atomics",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              --p.aeth.msn;
              return true;
            }}},
      {"a sequence NAK has the PSN that came",
       "responder.gap",
       {.leaving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (p.aeth.syndrome.is_sequence_nak()) p.bth.psn = peer.last_in.bth.psn;
              return true;
            }}},
      {"a gap gets no NAK",
       "responder.gap",
       {.leaving = [](CorePeer&, ScriptPacket& p) { return !p.aeth.syndrome.is_sequence_nak(); }}},
      {"every packet after a gap gets a NAK",
       "responder.gap-single-nak",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (peer.is_ahead(p)) peer.emit_ack(peer.expected_psn(), kGapNak);
              return !peer.is_ahead(p);
            }}},
      {"only the first gap ever gets a NAK",
       "responder.gap-again",
       {.leaving = [](CorePeer& peer,
                      ScriptPacket& p) { return !p.aeth.syndrome.is_sequence_nak() || peer.count++ == 0; }}},
      {"a write is placed before its PSN is checked",
       "responder.gap-not-executed",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (peer.is_ahead(p)) place(peer, p);
              return true;
            }}},
      {"a duplicate write is placed again",
       "responder.duplicate-write",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (peer.is_duplicate(p)) place(peer, p);
              return true;
            }}},
      {"duplicates are dropped in silence",
       "responder.duplicate-write-acknowledged",
       {.arriving = [](CorePeer& peer, ScriptPacket& p) { return !peer.is_duplicate(p); }}},
      {"a duplicate gets a sequence NAK",
       "responder.duplicate-send",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (peer.is_duplicate(p)) peer.emit_ack(peer.expected_psn(), kGapNak);
              return !peer.is_duplicate(p);
            }}},
      {"a duplicate atomic is executed again",
       "responder.duplicate-fetch-add",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (peer.is_duplicate(p)) peer.memory({p.atomic.address, 1}).front() ^= std::byte{8};
              return true;
            }}},
      {"a duplicate read gets a plain ACK",
       "responder.duplicate-read",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (peer.is_duplicate(p)) peer.emit_ack(p.bth.psn);
              return !peer.is_duplicate(p);
            }}},
      {"PSNs are compared as plain numbers",
       "responder.psn-wrap-gap",
       {.arriving = [](CorePeer& peer,
                       ScriptPacket& p) { return p.bth.psn.raw() >= peer.expected_psn().raw(); }}},
      {"a read uses up one PSN",
       "responder.psn-after-read",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.bth.psn = p.bth.psn + peer.count;
              if (p.family() == Family::kReadRequest) peer.count += wire::packets_for(p.reth.length, 256) - 1;
              return true;
            }}},
  };
}

std::vector<PlantedBug> message_bugs() {
  return {
      {"padding is written to memory",
       "responder.write-mtu-256",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (p.bth.opcode.has(wire::Extension::kReth))
                std::ranges::fill(peer.memory({p.reth.address + p.reth.length, -p.reth.length % 4}),
                                  std::byte{});
              return true;
            }}},
      {"a read response has no pad count",
       "responder.read-mtu-512",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.payload.resize((p.payload.size() + 3) / 4 * 4);
              return true;
            }}},
      {"all responses to a read have its PSN",
       "responder.read-mtu-256",
       {.leaving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.bth.psn = peer.last_in.bth.psn;
              return true;
            }}},
      {"a receive's length includes the padding",
       "responder.send-mtu-256",
       {.completion = [](PeerCompletion& done) { done.length = (done.length + 3) / 4 * 4; }}},
      {"immediate data is byte-swapped",
       "responder.send-immediate",
       {.completion = [](PeerCompletion& done) { done.immediate = __builtin_bswap32(done.immediate); }}},
      {"AckReq counts only on last packets",
       "responder.ack-request",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.bth.ack_request = p.bth.opcode.ends_message();
              return true;
            }}},
      {"the operands of a compare-and-swap are exchanged",
       "responder.compare-swap",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              std::swap(p.atomic.compare, p.atomic.swap_or_add);
              return true;
            }}},
      {"an addend has 32 bits",
       "responder.fetch-add",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.atomic.swap_or_add &= UINT32_MAX;
              return true;
            }}},
      {"credits are made up",
       "responder.credits",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.aeth.syndrome = Syndrome::ack_with_credits(64);
              return true;
            }}},
      {"the RNR timer is fixed",
       "responder.rnr-timer",
       {.setup = [](PeerQpSettings& settings, PeerQp&) { settings.min_rnr_timer = 12; }}},
      {"a sequence NAK follows an RNR NAK",
       "responder.rnr-single-nak",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (peer.is_ahead(p)) peer.emit_ack(peer.expected_psn(), kGapNak);
              return true;
            }}},
  };
}

std::vector<PlantedBug> checking_bugs() {
  return {
      {"the key is not checked",
       "responder.write-bad-key",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.reth.rkey = peer.buffer_key();
              return true;
            }}},
      {"only the start of a range is checked",
       "responder.write-beyond-range",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.reth.rkey = peer.buffer_key();
              return true;
            }}},
      {"an address has 32 bits",
       "responder.address-high-bits",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.reth.address &= UINT32_MAX;
              return true;
            }}},
      {"an access error is called an invalid request",
       "responder.read-bad-key",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.aeth.syndrome = Syndrome::nak(wire::NakCode::kInvalidRequest);
              return true;
            }}},
      {"the QP's rights are not checked",
       "responder.read-not-enabled",
       {.setup = [](PeerQpSettings& settings, PeerQp&) { settings.access.reset(); }}},
      {"an atomic's address is rounded down",
       "responder.atomic-misaligned",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.atomic.address &= ~std::uint64_t{7};
              return true;
            }}},
      {"a short First packet is filled up",
       "responder.first-below-mtu",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.payload.resize(256);
              return true;
            }}},
      {"the ICRC is not checked",
       "packet.bad-icrc",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.change = FrameChange::kNone;
              return true;
            }}},
      {"the ICRC is wrong",
       "responder.write-unaligned",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.change = FrameChange::kBadIcrc;
              return true;
            }}},
      {"the P_Key is not checked",
       "packet.bad-pkey",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.bth.pkey = wire::kDefaultPkey;
              return true;
            }}},
      {"a limited member is refused",
       "packet.limited-pkey",
       {.arriving = [](CorePeer&, ScriptPacket& p) { return p.bth.pkey == wire::kDefaultPkey; }}},
      {"a QP number has 16 bits",
       "packet.other-qp",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.bth.dest_qp = wire::Qpn{raw(p.bth.dest_qp) & UINT16_MAX};
              return true;
            }}},
      {"an ECN-capable packet counts as marked",
       "cnp.not-for-unmarked-packets",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.traffic_class |= wire::kEcnCongested;
              return true;
            }}},
      {"a CNP has no reserved bytes",
       "cnp.for-marked-packets",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.payload.clear();
              return true;
            }}},
      {"UC does not notice a gap",
       "uc.middle-lost",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.bth.psn = peer.expected_psn();
              return true;
            }}},
      {"UC is acknowledged",
       "uc.receive",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (p.bth.ack_request) peer.emit_ack(p.bth.psn);
              return true;
            }}},
      {"the Q_Key is not checked",
       "ud.bad-qkey",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.deth.qkey = kPeerQkey;
              return true;
            }}},
      {"a datagram has the QP's Q_Key", "ud.send", {.work = [](PeerWork& work) { work.qkey = kPeerQkey; }}},
  };
}

std::vector<PlantedBug> requester_bugs() {
  return {
      {"a PSN is used again after a long read",
       "requester.psn-after-read",
       {.leaving =
            [](CorePeer& peer, ScriptPacket& p) {
              const bool is_read = p.family() == Family::kReadRequest;
              p.bth.psn = Psn{p.bth.psn.raw() - peer.count};
              if (is_read) peer.count += wire::packets_for(p.reth.length, 256) - 1;
              return true;
            }}},
      {"no packet asks for an ACK",
       "requester.ack-request",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.bth.ack_request = false;
              return true;
            }}},
      {"every packet is solicited",
       "requester.solicited",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.bth.solicited = true;
              return true;
            }}},
      {"the RETH has the packet's length",
       "requester.write-mtu-256",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.reth.length = static_cast<std::uint32_t>(p.payload.size());
              return true;
            }}},
      {"the MTU is always 256",
       "requester.send-mtu-1024",
       {.setup = [](PeerQpSettings&, PeerQp& qp) { qp.mtu = 256; }}},
      {"a sequence NAK is ignored",
       "requester.go-back",
       {.arriving = [](CorePeer&, ScriptPacket& p) { return !p.aeth.syndrome.is_sequence_nak(); }}},
      {"a retry starts with a First packet",
       "requester.go-back-within-write",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              peer.count = p.aeth.syndrome.is_sequence_nak() ? 1 : 0;
              return true;
            },
        .leaving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (std::exchange(peer.count, 0) == 1) p.set_operation(kWriteFirst);
              return true;
            }}},
      {"any ACK completes everything",
       "requester.old-ack",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.bth.psn = peer.last_out.bth.psn;
              return true;
            }}},
      {"there is one retry too many",
       "requester.retry-count-2",
       {.setup = [](PeerQpSettings& settings, PeerQp&) { ++settings.retry_count; }}},
      {"there is one retry too few",
       "requester.retry-count-7",
       {.setup = [](PeerQpSettings& settings, PeerQp&) { --settings.retry_count; }}},
      {"the ACK timeout is half as long",
       "requester.timeout",
       {.setup = [](PeerQpSettings& settings, PeerQp&) { --settings.timeout; }}},
      {"the timeout 0 is the shortest",
       "requester.timeout-off",
       {.setup = [](PeerQpSettings& settings, PeerQp&) { settings.timeout = 1; }}},
      {"the RNR timer code is ignored",
       "requester.rnr-wait",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              if (!p.is_plain_ack()) p.aeth.syndrome = Syndrome::receiver_not_ready(1);
              return true;
            }}},
      {"the RNR retry count 7 runs out",
       "requester.rnr-retry-7",
       {.setup = [](PeerQpSettings& settings, PeerQp&) { settings.rnr_retry = 6; }}},
      {"a plain ACK completes a read",
       "requester.ack-for-read",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.set_operation(kReadResponseOnly);
              p.payload.resize(8);
              return true;
            }}},
      {"an ACK beyond a read is ignored",
       "requester.ack-beyond-read",
       {.arriving = [](CorePeer&, ScriptPacket& p) { return !p.is_plain_ack(); }}},
      {"a resumed read keeps its address",
       "requester.read-response-lost",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.reth.address &= ~std::uint64_t{0xF00};
              p.reth.address |= 0x700U;
              return true;
            }}},
      {"the read depth is ignored",
       "requester.read-depth",
       {.setup = [](PeerQpSettings&, PeerQp& qp) { qp.reads = 16; }}},
      {"the fence is ignored",
       "requester.fence",
       {.work = [](PeerWork& work) { work.flags = work.flags.without({abi::SendFlag::kFence}); }}},
      {"every fatal NAK has the same status",
       "requester.nak-remote-operation",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.aeth.syndrome = Syndrome::nak(wire::NakCode::kRemoteAccessError);
              return true;
            }}},
  };
}

std::vector<PlantedBug> subtle_bugs() {
  return {
      {"a read is served whatever its PSN",
       "responder.gap-before-read",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.bth.psn = peer.expected_psn();
              return true;
            }}},
      {"only ACKs have the MSN",
       "responder.msn-duplicate-read",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              if (!p.is_plain_ack()) p.aeth.msn = 0;
              return true;
            }}},
      {"a NAK has no MSN",
       "responder.msn-in-nak",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              if (!p.is_plain_ack()) p.aeth.msn = 0;
              return true;
            }}},
      {"a key has 24 bits",
       "responder.write-bad-key",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              p.reth.rkey = (p.reth.rkey & wire::kMask24) | (peer.buffer_key() & ~wire::kMask24);
              return true;
            }}},
      {"a length has 16 bits",
       "responder.length-high-bits",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              p.reth.length &= UINT16_MAX;
              return true;
            }}},
      {"a duplicate Last is out of order",
       "responder.duplicate-end-of-message",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              if (peer.is_duplicate(p))
                peer.emit_ack(p.bth.psn, Syndrome::nak(wire::NakCode::kInvalidRequest));
              return true;
            }}},
      {"the hop limit is 0",
       "responder.gap",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.hop_limit = 0;
              return true;
            }}},
      {"the padding of a read response is written to memory",
       "requester.read-mtu-256",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              peer.memory({CorePeer::kBuffer.address + p.payload.size(), 1}).front() = {};
              return true;
            }}},
      {"an MRA is ignored",
       "cm.mra-delays-retry",
       {.arriving = [](CorePeer&, ScriptPacket& p) { return !is<wire::Mra>(p); }}},
      {"the UDP checksum is wrong",
       "responder.gap",
       {.frame = [](std::vector<std::byte>& frame) { frame.at(40) = std::byte{1}; }}},
      {"the UDP port is wrong",
       "responder.gap",
       {.frame = [](std::vector<std::byte>& frame) { frame.at(36) = {}; }}},
  };
}

std::vector<PlantedBug> cm_bugs() {
  return {
      {"a repeated REQ is a new request",
       "cm.req-repeated",
       {.arriving =
            [](CorePeer& peer, ScriptPacket& p) {
              edit<wire::ConnectRequest>(p, [&](auto& request) {
                request.sender = wire::CommId{++peer.count};
                request.qpn = wire::Qpn{peer.count};
              });
              return true;
            }}},
      {"the starting PSN of a REQ is ignored",
       "cm.accept-data",
       {.arriving =
            [](CorePeer&, ScriptPacket& p) {
              edit<wire::ConnectRequest>(p, [](auto& request) { request.starting_psn = {}; });
              return true;
            }}},
      {"every REJ has the same reason",
       "cm.no-listener",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              edit<wire::ConnectReject>(p,
                                        [](auto& reject) { reject.reason = wire::RejectReason::kRefused; });
              return true;
            }}},
      {"a REP has a transaction ID of its own",
       "cm.accept",
       {.leaving =
            [](CorePeer&, ScriptPacket& p) {
              p.payload.at(8) ^= std::byte{1};
              return true;
            }}},
      {"a REP is never repeated",
       "cm.rtu-lost",
       {.leaving = [](CorePeer& peer,
                      ScriptPacket& p) { return !is<wire::ConnectReply>(p) || peer.count++ == 0; }}},
      {"a repeated REP gets no RTU",
       "cm.rep-repeated",
       {.arriving = [](CorePeer& peer,
                       ScriptPacket& p) { return !is<wire::ConnectReply>(p) || peer.count++ == 0; }}},
      {"a repeated DREQ gets no DREP",
       "cm.drep-lost",
       {.arriving = [](CorePeer& peer,
                       ScriptPacket& p) { return !is<wire::DisconnectRequest>(p) || peer.count++ == 0; }}},
  };
}

}  // namespace

std::vector<PlantedBug> planted_bugs() {
  std::vector<PlantedBug> all;
  for (const auto& group :
       {sequence_bugs(), message_bugs(), checking_bugs(), requester_bugs(), subtle_bugs(), cm_bugs()})
    all.insert(all.end(), group.begin(), group.end());
  return all;
}

}  // namespace rocemu::test
