// The daemon's private, checked copy of one send work request.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "emulator/abi/operations.hpp"
#include "emulator/abi/wqe.hpp"
#include "emulator/core/memory/pd.hpp"

namespace rocemu::transport {

/// Why a send WQE completes in error.
struct WqeFailure {
  abi::WcStatus status{};
  std::string reason;
  /// Set if a key or the memory behind it is the cause.
  std::optional<memory::AccessError> error{};
  /// A fault rule has caused it.
  bool is_injected = false;
};

struct SendWqe {
  abi::SendWqeHeader request{};
  std::uint32_t ring_index = 0;
  std::span<const abi::Sge> sges;
  /// For TSO this is the header, which `length` leaves out.
  Bytes inline_data;
  std::uint32_t length = 0;
  /// A local error. It is reported in order, once all earlier WQEs have completed.
  std::optional<WqeFailure> failure;

  // Only a reliable requester sets the rest.

  /// The WQE's PSNs, counted in packets from the QP's first. Unlike PSNs, these numbers never wrap.
  std::uint64_t first_packet = 0;
  std::uint64_t end_packet = 0;

  /// The WQE's place, from 1, among the QP's messages that consume a receive. Zero if it consumes none.
  std::uint64_t receive_number = 0;

  abi::OperationKind kind() const { return kind_of(request.opcode); }
  bool is_rd_atomic() const { return abi::is_rd_atomic(request.opcode); }
  memory::SgList buffer() const {
    return {.sges = sges,
            .rights = brings_data(request.opcode) ? abi::Flags{abi::Access::kLocalWrite}
                                                  : abi::Flags<abi::Access>{}};
  }
  /// For an access to the WQE's own buffer.
  [[gnu::cold, gnu::noinline]] void fail_on(memory::AccessError error) {
    failure = {.status = abi::WcStatus::kLocalProtectionError,
               .reason = "sg_list: " + std::string{describe(error)},
               .error = error};
  }
  /// For a bind or an invalidation.
  void fail_to_change_key(memory::AccessError error) {
    failure = {.status = abi::WcStatus::kBindError, .reason = std::string{describe(error)}, .error = error};
  }
};

}  // namespace rocemu::transport
