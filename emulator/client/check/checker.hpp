// What the verbs tell the checks. It serves `--check`, `--perturb`, ASan and Valgrind.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "emulator/client/check/checker_thread.hpp"
#include "emulator/client/check/mr_table.hpp"
#include "emulator/client/check/object_history.hpp"
#include "emulator/client/check/receive_tracker.hpp"
#include "emulator/client/check/remote_watch.hpp"
#include "emulator/client/check/send_tracker.hpp"

namespace rocemu::client::check {

/// A work queue goes by the address of the library's own object for it. A caller may hold the lock of a work
/// queue or a CQ, but not `process_mutex`.
class Checker {
 public:
  /// Null while no check is on, so that the verbs then pay one load.
  static Checker* get() { return instance.load(std::memory_order_acquire); }
  /// Call this before a device is opened.
  static void start_if_wanted();

  // Objects. See `ObjectHistory`.
  void note_created(const void* object, std::string_view kind, const CheckedDevice& device);
  void note_destroyed(const void* object, void* storage);
  /// librdmacm frees its objects by itself, so they are only checked for leaks.
  void note_cm_created(const void* object, std::string_view kind);
  void note_cm_destroyed(const void* object);
  /// True, after a report, if the object has been destroyed.
  bool refuses_use(const void* object, std::string_view preposition, std::string_view user);
  /// Call this while the device is still open.
  void note_closing(const void* context, CheckedDevice& device);

  // MRs. `replaced_key` is for `ibv_rereg_mr`.
  void admit_mr(const CheckedDevice& device, const abi::RegisterMr& request,
                std::optional<std::uint32_t> replaced_key = {});
  void add_mr(CheckedDevice& device, abi::CreatedKey created, const abi::RegisterMr& request);
  /// Call this before a request that changes or deregisters the MR, which may yet fail.
  void prepare_to_remove_mr(const CheckedDevice& device, std::uint32_t key);
  void remove_mr(const CheckedDevice& device, std::uint32_t key, bool is_replaced);

  // Work queues.
  void add_sq(const void* queue, const TrackedSq& sq);
  /// `state` is that of the queue's QP, or null for an SRQ.
  void add_rq(const void* queue, const QueueIdentity& identity, const std::atomic<abi::QpState>* state);
  /// Call this before the queue's ring is freed.
  void remove_queue(const void* queue);
  /// The queue's WQEs have been dropped by a reset.
  void discard_wqes(const void* queue);

  /// Takes over publishing the WQEs up to `end`, and ringing the doorbell. False for an unknown queue.
  bool post_sends(const void* queue, std::uint32_t end);
  void post_receive(const void* queue, std::uint32_t tag, std::uint64_t wr_id,
                    std::span<const abi::Sge> sges);
  void release_sends(const void* queue);
  /// Returns once the devices have taken every post that was held.
  void release_all_sends();
  void note_completion(const void* queue, const abi::Cqe& cqe);
  /// The calling thread has polled in vain, or is about to block.
  void note_wait(bool blocks);
  static bool may_hold_posts_of_this_thread();

  /// Whether some other thread of the program might still do what this one waits for.
  bool has_other_threads();
  /// See `MrTable::change_page_locks`.
  int change_page_locks(pages::AddressRange range, const std::function<int()>& change);
  void finish_at_exit();

 private:
  class Lock;

  Checker();
  static void note_freed(pages::AddressRange block);
  Instant work_in_background();
  /// Publishes what is due on every queue, and returns when more may be.
  Instant release_due();
  void hand_over_held_posts();
  void look_at_targets(const SendTracker& tracker, std::uint32_t end);

  static constinit inline std::atomic<Checker*> instance = nullptr;

  /// False under `--perturb` alone, which needs neither call stacks nor MRs.
  const bool has_checks_;
  /// In a forked child this is the parent's checker. Keeping the pointer stops leak detectors from reporting
  /// it.
  [[maybe_unused]] const Checker* inherited_ = nullptr;
  SignalProofMutex mutex_;
  ObjectHistory objects_;
  MrTable mrs_;
  RemoteWatch remote_{mrs_};
  HoldPolicy policy_;
  BufferCopies copies_;
  ReceivesInFlight receives_in_flight_;
  std::unordered_map<const void*, SendTracker> sqs_;
  std::unordered_map<const void*, ReceiveTracker> rqs_;
  std::unordered_set<SendTracker*> holding_;
  Instant next_scan_;
  CheckerThread thread_{mutex_, [this] { return work_in_background(); }};
};

}  // namespace rocemu::client::check
