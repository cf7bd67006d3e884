// A process's connection to the daemon's rdma_cm, with the records that librdmacm expects the kernel's ucma
// module to keep.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "emulator/abi/cm.hpp"
#include "emulator/client/common/signal_proof_mutex.hpp"
#include "emulator/os/control_client.hpp"

namespace rocemu::client::ucma {

class CmSession;

/// An event channel, and the descriptor by which the program knows it.
struct CmFile {
  std::shared_ptr<CmSession> session;
  abi::CmChannel channel{};
  int descriptor = -1;
  os::FileIdentity identity{};
};

/// librdmacm names each of its objects by a `uid`. Before it frees one, it waits until the program has
/// acknowledged as many events as were reported for it. Every failure throws `ErrnoError`.
class CmSession {
 public:
  struct Delivery {
    abi::CmEvent event;
    std::uint64_t uid = 0;
    bool is_datagram = false;
  };

  explicit CmSession(const std::string& socket)
      : control_{socket, SignalProofMutex::admit_unhandled_signals} {}

  std::pair<abi::CmChannel, os::UniqueFd> open_channel();
  /// Returns nothing if another thread has taken the event first. Once the daemon is gone, each id gets a
  /// device removal.
  std::optional<Delivery> take_event(const CmFile& file);

  abi::CmId create_id(const CmFile& file, abi::PortSpace port_space, abi::QpType type, std::uint64_t uid);
  void accept(const abi::Accept& request, std::optional<std::uint64_t> uid);
  abi::CmGroup join(const abi::JoinGroup& request, std::uint64_t uid);
  // These return how many events have been reported. They succeed once the connection has ended.
  std::uint32_t destroy_id(const CmFile& file, abi::CmId id);
  std::uint32_t migrate_id(const CmFile& from, const CmFile& to, abi::CmId id);
  std::uint32_t leave(const CmFile& file, abi::CmGroup group);

  /// Sends a request that changes none of the records here.
  template <abi::Request Request>
  Request::Reply call(const Request& request) {
    const std::scoped_lock lock{mutex_};
    return control_.call(request);
  }

  /// Closes a forked child's copy of the socket. It takes no lock, since the child's copy of the lock may be
  /// held.
  void disown() { control_.disconnect(); }

 private:
  struct IdRecord {
    abi::CmChannel channel{};
    bool is_datagram = false;
    /// The uid is zero for the id of a connect request, until the program accepts it.
    std::uint64_t uid = 0;
    std::uint32_t events_reported = 0;
    bool has_been_removed = false;
  };

  struct GroupRecord {
    abi::CmId id{};
    std::uint64_t uid = 0;
    std::uint32_t events_reported = 0;
  };

  IdRecord& record_of(abi::CmId id);
  Delivery deliver(const abi::CmEvent& event);
  Delivery synthesize_removal(abi::CmChannel channel);
  /// Sends a request that removes events from the file's channel, and reads their tokens from its socket.
  template <abi::Request Request>
  void call_and_drain_tokens(const CmFile& file, const Request& request);

  SignalProofMutex mutex_;
  os::ControlClient control_;
  std::map<abi::CmId, IdRecord> ids_;
  std::map<abi::CmGroup, GroupRecord> groups_;
};

}  // namespace rocemu::client::ucma
