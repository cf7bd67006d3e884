// A client process that has opened a device: everything that the two share.
#pragma once

#include <map>

#include "emulator/abi/doorbell.hpp"
#include "emulator/device/context.hpp"
#include "emulator/host/event_socket.hpp"
#include "emulator/host/mapped_memory.hpp"
#include "emulator/host/monitor.hpp"
#include "emulator/host/ring_arenas.hpp"

namespace rocemu::host {

class Attachment final : public device::Client {
 public:
  Attachment(device::Device& device, ProcessMemory memory, Owner owner, Poller& poller, Monitor& monitor,
             MappingBudget& mappings);
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() override { revoke(); }

  memory::AddressSpace& address_space() override { return memory_; }
  std::unique_ptr<device::RingMemory> allocate_ring(std::size_t bytes) override {
    return arenas_.allocate(bytes);
  }
  void deliver(abi::Handle channel, abi::Event event) override;
  void explain_failure(wire::Qpn qpn, std::string_view reason) override;

  std::uint64_t timestamp() const override;

  std::uint64_t lost_events() const { return lost_events_; }
  Owner owner() const { return owner_; }
  bool has_direct_access() const { return memory_.has_direct_access(); }
  std::uint64_t mapped_regions() const { return mappings_.mappings; }
  device::Context& context() { return context_; }
  const device::Context& context() const { return context_; }
  abi::Doorbell& doorbell() const { return *reinterpret_cast<abi::Doorbell*>(doorbell_memory_.data()); }
  /// For the reply to `OpenDevice`.
  std::vector<int> descriptors() const;
  std::size_t descriptors_held() const;
  const os::UniqueFd& arena(std::uint64_t index) const { return arenas_.descriptor(index); }

  // The requests that also concern a descriptor.
  abi::Handle create_channel();
  const os::UniqueFd& channel(abi::Handle handle) const { return channels_.at(handle)->client_end(); }
  void destroy(const abi::Destroy& request);
  void map_region(const abi::MapRegion& request, const os::UniqueFd& file);
  /// `file` is null for a domain that is not to be shared.
  abi::Created open_xrc_domain(const abi::OpenXrcDomain& request, const os::UniqueFd* file);

  /// The client is gone, or has closed the device. Its objects are dismantled afterwards.
  void revoke() {
    memory_.revoke();
    arenas_.keep_contents();
  }

 private:
  std::unique_ptr<EventSocket> make_socket() const;

  device::Device& device_;
  Owner owner_;
  Monitor& monitor_;
  std::uint64_t lost_events_ = 0;
  Poller& poller_;
  ProcessMemory memory_;
  MappingBudget mappings_;
  RingArenas arenas_;
  os::UniqueFd doorbell_file_;
  os::Mapping doorbell_memory_;
  os::UniqueFd wake_up_;
  Poller::Watch wake_up_watch_;
  /// Completion channels, and the asynchronous events under `kNone`.
  std::map<abi::Handle, std::unique_ptr<EventSocket>> channels_;
  /// The objects that have had events, and where those went.
  std::map<abi::Handle, std::vector<abi::Handle>> channels_by_source_;
  device::Context context_;
};

}  // namespace rocemu::host
