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

// Where the rules come from: a file below drivers/infiniband in Linux 6.12, and for those who have it, the
// section of the InfiniBand Architecture Specification, volume 1, on that subject.
inline constexpr std::string_view kOnOperations = "Linux sw/rxe/rxe_resp.c; IBA 9.4, transport functions";
inline constexpr std::string_view kOnOrdering = "Linux sw/rxe/rxe_resp.c; IBA 9.5, transaction ordering";
inline constexpr std::string_view kOnHeaders = "Linux sw/rxe/rxe_recv.c; IBA 9.6, header validation";
inline constexpr std::string_view kOnPsns = "Linux sw/rxe/rxe_resp.c; IBA 9.7.1, packet sequence numbers";
inline constexpr std::string_view kOnRequests = "Linux sw/rxe/rxe_req.c; IBA 9.7.3, generating requests";
inline constexpr std::string_view kOnValidation = "Linux sw/rxe/rxe_resp.c; IBA 9.7.4, receiving requests";
inline constexpr std::string_view kOnResponses = "Linux hw/qib/qib_rc.c; IBA 9.7.5, generating responses";
inline constexpr std::string_view kOnAcks = "Linux hw/qib/qib_rc.c; IBA 9.7.6, receiving responses";
inline constexpr std::string_view kOnMsns = "Linux sw/rdmavt/rc.c; IBA 9.7.7, the MSN and credits";
inline constexpr std::string_view kOnUc = "Linux hw/qib/qib_uc.c; IBA 9.8.2, unreliable connections";
inline constexpr std::string_view kOnUd = "Linux hw/qib/qib_ud.c; IBA 9.8.3, unreliable datagrams";
inline constexpr std::string_view kOnRequesterErrors =
    "Linux sw/rxe/rxe_comp.c; IBA 9.9.2, errors at the requester";
inline constexpr std::string_view kOnResponderErrors =
    "Linux sw/rxe/rxe_resp.c; IBA 9.9.3, errors at the responder";
inline constexpr std::string_view kOnPartitions = "Linux sw/rxe/rxe_recv.c; IBA 10.9, partitioning";
inline constexpr std::string_view kOnCm = "Linux core/cm.c; IBA 12.9, the states of the connection manager";
inline constexpr std::string_view kOnSidr = "Linux core/cm.c; IBA 12.11, service ID resolution";
inline constexpr std::string_view kOnIpCm = "Linux core/cma.c; IBA annex A11, the RDMA IP CM service";
inline constexpr std::string_view kOnRoce = "Linux sw/rxe/rxe_icrc.c; IBA annex A17, RoCEv2";
inline constexpr std::string_view kOnCongestion = "a CNP of a ConnectX-4 Lx; IBA annex A17, RoCEv2";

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
