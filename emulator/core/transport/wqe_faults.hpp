// How a send queue asks whether a fault rule fails a WQE. The fabric implements it.
#pragma once

#include <optional>

#include "emulator/abi/qp.hpp"
#include "emulator/abi/wqe.hpp"
#include "wire/psn.hpp"

namespace rocemu::transport {

class QpPath;

struct TakenWqe {
  const QpPath& path;
  wire::Qpn qpn;
  abi::QpType type;
  /// The WQE's place among all that its QP has had.
  std::uint32_t index;
  /// The PSN of its first packet, unless it is a bind or an invalidation, which send none.
  std::optional<wire::Psn> psn;
  /// Nothing has been sent since the QP entered RTS.
  bool is_first;
};

class WqeFaults {
 public:
  virtual ~WqeFaults() = default;

  virtual bool has_wqe_rules() const = 0;
  /// Returns the status with which the WQE must fail unsent. For a remote error it returns nothing if the
  /// peer is in this daemon: the request is then sent, and the peer refuses it.
  virtual std::optional<abi::WcStatus> forced_status(const TakenWqe& wqe) = 0;
};

}  // namespace rocemu::transport
