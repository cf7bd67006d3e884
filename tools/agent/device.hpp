// The RDMA device that has the peer's address.
#pragma once

#include <stdexcept>

#include "tools/common/plain_cm.hpp"
#include "tools/common/plain_verbs.hpp"

namespace rocemu::clients::agent {

/// The device or the host lacks a feature, so the tester skips the case.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class TestedDevice {
 public:
  /// Throws unless a port has `own` as a RoCEv2 GID.
  TestedDevice(const std::string& own, const std::string& tester);

  ibv_context* context() const { return context_; }
  /// Throws `Unsupported` on a host without rdma_cm.
  void require_cm() const;
  std::string name() const;
  std::vector<std::uint32_t> mtus() const;
  int reads() const;
  /// The rights for the one-sided operations that it serves.
  unsigned access() const;
  bool has_type_2_mws() const;
  /// With the port and the GID index.
  const LinkSettings& link() const { return link_; }
  ibv_gid tester_gid() const;

  Address own_address;
  Address tester_address;

 private:
  bool find_gid(ibv_context* context);

  /// A QP of rdma_cm's must be made in librdmacm's own context, so that one is used if there is one.
  std::unique_ptr<ibv_context*, void (*)(ibv_context**)> cm_contexts_;
  Owned<ibv_context> own_context_;
  ibv_context* context_ = nullptr;
  ibv_device_attr attributes_{};
  LinkSettings link_;
};

}  // namespace rocemu::clients::agent
