// The daemon's side of one `ibv_context`: the client's memory, rings, doorbell and event sockets, and the
// verbs objects that it has created on the device.
#pragma once

#include <map>

#include "emulator/abi/doorbell.hpp"
#include "emulator/core/device/context.hpp"
#include "emulator/daemon/control/event_socket.hpp"
#include "emulator/daemon/control/process_waiters.hpp"
#include "emulator/daemon/control/ring_arenas.hpp"
#include "emulator/daemon/dma/mapped_memory.hpp"
#include "emulator/daemon/engine/blocking_calls.hpp"
#include "emulator/daemon/monitor/monitor.hpp"

namespace rocemu::daemon {

/// Whether the request moves a QP to ERR or RESET.
inline bool stops_qp(const abi::ModifyQp& request) {
  return request.mask.has(abi::QpAttribute::kState) && (request.attributes.state == abi::QpState::kError ||
                                                        request.attributes.state == abi::QpState::kReset);
}

class ClientContext final : public device::Client {
 public:
  ClientContext(const abi::OpenDevice& request, device::Device& device, ProcessMemory memory,
                ClientIdentity owner, Poller& poller, BlockingCalls& blocking_calls, Monitor& monitor,
                MappingBudget& mappings);
  ClientContext(const ClientContext&) = delete;
  ClientContext& operator=(const ClientContext&) = delete;
  ~ClientContext() override { revoke(); }

  memory::AddressSpace& address_space() override { return memory_; }
  bool may_use_raw_packets() const override { return is_operator(owner_.user); }
  device::Sizing sizing() const override { return sizing_; }
  std::unique_ptr<device::RingMemory> allocate_ring(std::size_t bytes) override {
    return arenas_->allocate(bytes);
  }
  void deliver(abi::Handle channel, abi::Event event) override;
  void explain_failure(wire::Qpn qpn, std::string_view reason) override;
  bool has_departed() const override { return memory_.has_ended(); }

  std::uint64_t timestamp() const override;

  std::uint64_t lost_events() const { return lost_events_; }
  const ClientIdentity& owner() const { return owner_; }
  /// The clients of one `rocemu run` share this.
  const std::shared_ptr<DeviceUsage>& usage() const { return usage_; }
  const ProcessMemory& memory() const { return memory_; }
  std::uint64_t mapped_regions() const { return mappings_.mappings; }
  device::Context& context() { return context_; }
  const device::Context& context() const { return context_; }
  abi::Doorbell& doorbell() const { return *reinterpret_cast<abi::Doorbell*>(doorbell_memory_.data()); }
  /// Schedules a bounded number of the QPs whose doorbell has rung.
  void collect_doorbell();
  /// `other` is a context of the same process.
  void share_waiters_with(const ClientContext& other) { waiters_.join(other.waiters_); }
  /// Wakes the process's polling threads, if it has had a CQE or a write to its memory since the last call.
  void announce_updates(Time now) {
    const bool has_cqes = take_new_cqes();
    waiters_.note_turn(memory_.take_writes() || has_cqes, now);
  }
  /// Gives up the doorbell's memfd, which the reply to `OpenDevice` passes to the client.
  os::UniqueFd take_doorbell_file() { return std::move(doorbell_file_); }
  const os::UniqueFd& wake_up() const { return wake_up_; }
  std::size_t descriptors_held() const;
  const os::UniqueFd& arena(std::uint64_t index) const { return arenas_->descriptor(index); }

  // These requests need more than the device's context: a socket, a mapping or the monitor.
  abi::Handle create_channel();
  const os::UniqueFd& channel(abi::Handle handle) const { return channels_.at(handle)->client_end(); }
  void destroy(const abi::Destroy& request);
  void map_mr(const abi::MapMr& request, const os::UniqueFd& file);
  /// The monitor records it if the change fails, or if it ends a stall.
  void modify_qp(const abi::ModifyQp& request);
  abi::Created create_address_handle(const abi::CreateAh& request);

  bool has_pages_to_return() const { return arenas_->has_pages_to_return(); }
  void return_some_pages() { arenas_->return_some_pages(); }

  /// Cuts off access to the client's memory, once it has gone or closed the device. `examine` and then
  /// `dismantle` follow.
  void revoke() {
    memory_.revoke();
    arenas_->keep_contents();
  }
  /// Has the monitor check up to `budget` more QPs for stalls.
  void examine(std::size_t budget);
  bool is_examined() const { return is_examined_; }
  /// Frees up to `budget` objects. True once none is left.
  bool dismantle(std::size_t budget);

 private:
  std::unique_ptr<EventSocket> make_socket() const;
  /// Records what would be lost with the QP: a stall, and whether it has moved data.
  void record_before_end(const transport::QueuePair* pair);

  device::Device& device_;
  ClientIdentity owner_;
  Monitor& monitor_;
  std::shared_ptr<DeviceUsage> usage_;
  device::Sizing sizing_;
  std::uint64_t lost_events_ = 0;
  Poller& poller_;
  BlockingCalls& blocking_calls_;
  ProcessMemory memory_;
  MappingBudget mappings_;
  /// A helper thread destroys the arenas, since unmapping them can take long.
  std::shared_ptr<RingArenas> arenas_;
  os::UniqueFd doorbell_file_;
  os::Mapping doorbell_memory_;
  abi::Doorbell::Cursor doorbell_cursor_;
  ProcessWaiters waiters_{doorbell().poll_wait()};
  os::UniqueFd wake_up_;
  Poller::Watch wake_up_watch_;
  /// The sockets of the completion channels. The socket for asynchronous events has the key `kNone`.
  std::map<abi::Handle, std::unique_ptr<EventSocket>> channels_;
  /// For each object that has had events, the channels that got them. Destroying it withdraws the unread
  /// ones.
  std::map<abi::Handle, std::vector<abi::Handle>> channels_by_source_;
  abi::Handle last_examined_{};
  bool is_examined_ = false;
  device::Context context_;
};

}  // namespace rocemu::daemon
