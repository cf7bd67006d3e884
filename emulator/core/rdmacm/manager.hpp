// rdma_cm for all the devices of one daemon: what the kernel's is for one network namespace.
#pragma once

#include <vector>

#include "emulator/core/device/device.hpp"
#include "emulator/core/rdmacm/port_table.hpp"

namespace rocemu::rdmacm {

/// Like the devices, it does no I/O. They must outlive it, and it must outlive its channels.
class Manager final : public cm::Acceptor {
 public:
  Manager(const std::vector<device::Device*>& devices, std::function<std::uint32_t()> random);
  Manager(const Manager&) = delete;
  Manager& operator=(const Manager&) = delete;
  ~Manager() override;

  /// Null if there is no such id.
  Id* find(abi::CmId handle) const;
  std::size_t id_count() const { return ids_.size(); }
  /// Removes the device, and tells each id that has it.
  void remove(device::Device& device);
  /// For a device that has been removed: tells the id that follows `after`, and returns it. `kNone` at the
  /// end.
  abi::CmId notify_next_of_removal(const device::Device& device, abi::CmId after);

  /// When `expire` next has work.
  Time next_deadline() const { return resolving_.empty() ? kNever : next_look_; }
  /// Looks at the ids that wait for a neighbour.
  void expire(Time now);

  Verdict admit(const wire::IpAddress& local, const cm::Call& call, const Open& open) override;

 private:
  friend class Id;

  /// Throws a refusal at the limit.
  abi::CmId enrol(Id& id);
  void strike_off(abi::CmId handle) {
    ids_.erase(handle);
    resolving_.erase(handle);
  }

  // These leave out removed devices, and return null if none is left.
  device::Port* port_with(const wire::IpAddress& address) const;
  /// The first of those whose interface programs know as `lo`.
  device::Port* port_on_loopback(const wire::IpAddress& address) const;
  /// The one that has the address; else the one on the interface `scope`; else the one with the best route.
  device::Port* port_for(const wire::IpAddress& destination, std::string_view scope) const;
  /// The source may be a wildcard.
  wire::Reachability reach(const device::Port& local_port, const wire::IpAddress& destination,
                           const wire::IpAddress& source = {}) const;
  /// What loopback stands for.
  std::optional<wire::IpAddress> first_address_like(const wire::IpAddress& address) const;

  std::vector<device::Port*> local_ports_;
  std::function<std::uint32_t()> random_;
  PortTable ports_;
  std::map<abi::CmId, Id*> ids_;
  std::set<abi::CmId> resolving_;
  Time next_look_{};
  std::uint32_t last_handle_ = 0;
  std::uint32_t last_group_ = 0;
};

}  // namespace rocemu::rdmacm
