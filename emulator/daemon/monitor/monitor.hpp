// Records incidents for `rocemu why`, and sends trace records to their readers.
#pragma once

#include <list>
#include <mutex>

#include "emulator/core/diagnosis/examiner.hpp"
#include "emulator/core/rdmacm/id.hpp"
#include "emulator/daemon/control/client_identity.hpp"
#include "emulator/daemon/engine/adapter.hpp"
#include "emulator/daemon/monitor/device_usage.hpp"
#include "emulator/daemon/monitor/trace_feed.hpp"

namespace rocemu::daemon {

/// An incident, kept after its QP and its process have gone.
struct IncidentRecord {
  diagnosis::Incident incident;
  ClientIdentity owner;
  std::chrono::system_clock::time_point when;
};

class Monitor final : private transport::TraceSink {
 public:
  static constexpr std::size_t kMostRecorded = 1024;

  Monitor(Adapters& adapters, Poller& poller);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() override;

  /// Call this for a device that has been added to the adapters.
  void add(const device::Device& device) {
    examiner_.add(device);
    update_tracing();
  }

  /// Returns the reader's end of its socket. `device` is empty for all of them. A request with no kinds
  /// subscribes to the failures of the reader's descendants, as `rocemu run` does. Throws EBUSY if there are
  /// too many traces.
  os::UniqueFd open_trace(const abi::OpenTrace& request, std::string device, const ClientIdentity& reader);

  /// If no reader has that id, nobody else shares the result.
  std::shared_ptr<DeviceUsage> usage_of(abi::RunId run);
  /// False if no reader has that id.
  bool send_to_run(abi::RunId run, std::string_view line);
  /// Frees the readers that have hung up, which their own poll handlers may not do.
  void clean_up();

  void on_failure(const device::Device& device, wire::Qpn qpn, const ClientIdentity& owner);
  /// Call this before a QP is freed, reset or moved to ERR, which would erase the evidence of a stall.
  void record_if_stalled(const device::Device& device, const transport::QueuePair& pair,
                         const ClientIdentity& owner);
  void on_failed_modify(const device::Device& device, wire::Qpn qpn, const abi::ModifyQp& request,
                        const abi::ErrnoError& error, const ClientIdentity& owner);
  /// Call this before an id is destroyed.
  void record_if_stalled(const rdmacm::Id& id, const ClientIdentity& owner);
  void on_cm_event(const rdmacm::Id& id, const abi::CmEvent& event, const ClientIdentity& owner);
  void record(diagnosis::Incident incident, const ClientIdentity& owner);

  const diagnosis::Examiner& examiner() const { return examiner_; }
  /// The oldest record comes first.
  const std::deque<IncidentRecord>& recorded() const { return recorded_; }
  std::uint64_t forgotten() const { return forgotten_; }

 private:
  struct Reader {
    Reader(const abi::OpenTrace& asked, std::string named, ClientIdentity who, os::UniqueFd socket,
           Monitor& monitor)
        : request{asked},
          device{std::move(named)},
          owner{std::move(who)},
          feed{std::move(socket), monitor.poller_, [&monitor] { monitor.has_closed_readers_ = true; }} {}

    abi::OpenTrace request;
    std::string device;
    ClientIdentity owner;
    TraceFeed feed;
    std::shared_ptr<DeviceUsage> usage = std::make_shared<DeviceUsage>();
  };

  void write(const transport::PortSettings& port, abi::TraceKind kind, wire::Qpn qpn,
             const transport::TraceText& text) override;
  void broadcast(const std::string& device, abi::TraceKind kind, wire::Qpn qpn,
                 const transport::TraceText& text);
  void record_ended(std::optional<diagnosis::Incident> stall, const ClientIdentity& owner);
  Reader* reader_of(abi::RunId run);
  void notify_nearest_ancestor(const IncidentRecord& recorded);
  void send(Reader& reader, std::string_view line);
  /// Has the ports trace only the kinds that some reader wants.
  void update_tracing();

  Adapters& adapters_;
  Poller& poller_;
  diagnosis::Examiner examiner_;
  std::list<Reader> readers_;
  /// With --threads, several devices write to the readers at once.
  std::mutex send_mutex_;
  bool has_closed_readers_ = false;
  std::deque<IncidentRecord> recorded_;
  std::uint64_t forgotten_ = 0;
};

}  // namespace rocemu::daemon
