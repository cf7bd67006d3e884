// rdma_cm for all the devices of one daemon, as the kernel has one for each network namespace. It knows every
// id, finds the device for an address, and finds the listener for a request.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "emulator/abi/cm.hpp"
#include "emulator/core/cm/agent.hpp"
#include "emulator/core/device/device.hpp"
#include "emulator/core/device/port.hpp"
#include "emulator/core/rdmacm/port_table.hpp"

namespace rocemu::rdmacm {

/// The manager does no I/O. The devices must outlive it, and it must outlive its event channels.
class Manager final : public cm::Acceptor {
 public:
  Manager(const std::vector<device::Device*>& devices, std::function<std::uint32_t()> random);
  Manager(const Manager&) = delete;
  Manager& operator=(const Manager&) = delete;
  ~Manager() override;

  void add(device::Device& device);

  /// Null if there is no such id.
  Id* find(abi::CmId handle) const;
  std::size_t id_count() const { return ids_.size(); }
  /// Removes the device, and reports that to each id that is bound to it.
  void remove(device::Device& device);
  /// Reports a device's removal one id at a time. It handles the id after `after` and returns that, or
  /// `kNone` at the end.
  abi::CmId notify_next_of_removal(const device::Device& device, abi::CmId after);

  /// When `expire` next has work.
  Time next_deadline() const { return resolving_.empty() ? kNever : next_poll_; }
  /// Polls the ids that are waiting for ARP or neighbour discovery.
  void expire(Time now);

  Admission admit(const wire::IpAddress& local, const cm::ConnectParams& params,
                  const CreateId& create_id) override;

 private:
  friend class Id;

  /// Returns the id's handle. Throws ENOMEM at the limit of ids.
  abi::CmId register_id(Id& id);
  void unregister_id(abi::CmId handle) {
    ids_.erase(handle);
    resolving_.erase(handle);
  }

  // These leave out removed devices and those outside the view, and return null if none is left.
  device::Port* port_with(const device::DeviceView& view, const wire::IpAddress& address) const;
  /// The port that has this loopback address, or else the first whose interface programs know as `lo`.
  device::Port* port_on_loopback(const device::DeviceView& view, const wire::IpAddress& address) const;
  /// The port that has the address; else the one on the interface `scope`; else the one with the best route.
  device::Port* port_for(const device::DeviceView& view, const wire::IpAddress& destination,
                         std::string_view scope) const;
  /// The source may be a wildcard.
  wire::Reachability reach(const device::Port& local_port, const wire::IpAddress& destination,
                           const wire::IpAddress& source = {}) const;
  /// The device address that loopback or a wildcard stands for as a destination.
  std::optional<wire::IpAddress> first_address_like(const device::DeviceView& view,
                                                    const wire::IpAddress& address) const;

  template <typename IsChosen>
  device::Port* first_port(const device::DeviceView& view, IsChosen is_chosen) const;

  std::vector<device::Port*> local_ports_;
  std::function<std::uint32_t()> random_;
  PortTable ports_;
  std::map<abi::CmId, Id*> ids_;
  std::set<abi::CmId> resolving_;
  Time next_poll_{};
  std::uint32_t last_handle_ = 0;
  std::uint32_t last_group_ = 0;
};

}  // namespace rocemu::rdmacm
