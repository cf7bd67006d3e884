// The groups of cases, and the words that their scripts share.
#pragma once

#include "emulator/conformance/case_run.hpp"
#include "emulator/conformance/cases.hpp"

namespace rocemu::conformance {

using CaseGroup = std::span<const ConformanceCase>;

CaseGroup responder_message_cases();
CaseGroup responder_sequence_cases();
CaseGroup responder_error_cases();
CaseGroup packet_cases();
CaseGroup requester_message_cases();
CaseGroup requester_recovery_cases();
CaseGroup unreliable_cases();
CaseGroup cm_cases();

// Where the rules come from: a section of the InfiniBand Architecture Specification, volume 1, and the file
// of Linux 6.12's drivers/infiniband in which anyone can read the same rule.
inline constexpr std::string_view kOnOperations = "IBA 9.4, transport functions; sw/rxe/rxe_resp.c";
inline constexpr std::string_view kOnOrdering = "IBA 9.5, transaction ordering; sw/rxe/rxe_resp.c";
inline constexpr std::string_view kOnHeaders = "IBA 9.6, header validation; sw/rxe/rxe_recv.c";
inline constexpr std::string_view kOnPsns = "IBA 9.7.1, packet sequence numbers; sw/rxe/rxe_resp.c";
inline constexpr std::string_view kOnRequests = "IBA 9.7.3, generating requests; sw/rxe/rxe_req.c";
inline constexpr std::string_view kOnValidation = "IBA 9.7.4, receiving requests; sw/rxe/rxe_resp.c";
inline constexpr std::string_view kOnResponses = "IBA 9.7.5, generating responses; hw/qib/qib_rc.c";
inline constexpr std::string_view kOnAcks = "IBA 9.7.6, receiving responses; hw/qib/qib_rc.c";
inline constexpr std::string_view kOnMsns = "IBA 9.7.7, the MSN and credits; sw/rdmavt/rc.c";
inline constexpr std::string_view kOnUc = "IBA 9.8.2, unreliable connections; hw/qib/qib_uc.c";
inline constexpr std::string_view kOnUd = "IBA 9.8.3, unreliable datagrams; hw/qib/qib_ud.c";
inline constexpr std::string_view kOnRequesterErrors =
    "IBA 9.9.2, errors at the requester; sw/rxe/rxe_comp.c";
inline constexpr std::string_view kOnResponderErrors =
    "IBA 9.9.3, errors at the responder; sw/rxe/rxe_resp.c";
inline constexpr std::string_view kOnPartitions = "IBA 10.9, partitioning; sw/rxe/rxe_recv.c";
inline constexpr std::string_view kOnCm = "IBA 12.9, the states of the connection manager; core/cm.c";
inline constexpr std::string_view kOnSidr = "IBA 12.11, service ID resolution; core/cm.c";
inline constexpr std::string_view kOnIpCm = "IBA annex A11, the RDMA IP CM service; core/cma.c";
inline constexpr std::string_view kOnRoce = "IBA annex A17, RoCEv2; sw/rxe/rxe_icrc.c";
inline constexpr std::string_view kOnCongestion = "IBA annex A17.9.3, RoCEv2 congestion management";

using enum wire::Operation;
using abi::SendOpcode;
using abi::WcStatus;
using wire::Psn;
using wire::Syndrome;

inline constexpr Syndrome kSequenceNak = Syndrome::nak(wire::NakCode::kSequenceError);
inline constexpr Syndrome kInvalidRequestNak = Syndrome::nak(wire::NakCode::kInvalidRequest);
inline constexpr Syndrome kAccessNak = Syndrome::nak(wire::NakCode::kRemoteAccessError);
inline constexpr std::uint32_t kTestImmediate = 0x0A1B'2C3D;
/// Two packets from here, the PSN wraps.
inline constexpr Psn kNearWrap{wire::kMask24 - 1};

/// Every pad count, and both sides of each boundary between Only, First, Middle and Last.
constexpr std::array<std::uint32_t, 9> lengths_around(std::uint32_t mtu) {
  return {1, 2, 3, 4, mtu - 1, mtu, mtu + 1, 2 * mtu, (3 * mtu) + 2};
}

inline Packets joined(std::initializer_list<Packets> messages) {
  Packets packets;
  for (const Packets& message : messages) packets.insert(packets.end(), message.begin(), message.end());
  return packets;
}

/// A successful receive of that length, with that immediate data or none.
inline PeerCompletion expect_receive(CaseRun& run, std::uint32_t id, std::uint32_t length,
                                     std::optional<std::uint32_t> immediate = {}) {
  const PeerCompletion completion = run.expect_completion(id);
  expect_equal("a completion with the length", length, completion.length);
  expect_equal("the flag for immediate data to be", immediate.has_value(),
               completion.flags.has(abi::CqeFlag::kImmediate));
  if (immediate) expect_equal("the immediate data", *immediate, completion.immediate);
  return completion;
}

}  // namespace rocemu::conformance
