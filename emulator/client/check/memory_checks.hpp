// The checks that sends and receives share: whether the memory of a posted WQE is still there.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "emulator/abi/wqe.hpp"
#include "emulator/client/check/mr_table.hpp"

namespace rocemu::client::check {

/// The QP or SRQ that work is posted to.
struct QueueIdentity {
  /// As in "QP 0x100 on rocemu0".
  std::string name;
  CheckedDevice& device;
  /// The process's count of posts at the last one here. A QP's two queues share it.
  std::shared_ptr<std::uint64_t> last_post = std::make_shared<std::uint64_t>();
};

/// One posted WQE, until the program has polled a completion that covers it.
class PostedWork {
 public:
  struct Buffer {
    MrTable::Mr mr;
    pages::AddressRange range;
  };

  /// Reports an lkey that has been deregistered. `operation` is a name with static storage, as in "SEND".
  PostedWork(const QueueIdentity& queue, std::string_view operation, std::uint64_t wr_id, CallSite& site,
             std::span<const abi::Sge> sges, const MrTable& mrs);

  CallSite& site() const { return *site_; }
  /// The SGEs that lie inside a known MR.
  const std::vector<Buffer>& buffers() const { return buffers_; }
  /// As in "SEND with wr_id 7".
  std::string name() const;

  // These look at the first `length` bytes of the buffers, and skip the MRs that have been deregistered.
  /// Reports memory that ASan or Valgrind knows to be freed.
  void check_allocations(bool is_write, std::uint64_t length = UINT64_MAX) const;
  /// Reports memory that has been unmapped or replaced since it was registered.
  void check_pages(MrTable& mrs, std::uint64_t length = UINT64_MAX) const;
  void mark_as_received(std::uint64_t length = UINT64_MAX) const;

  /// The first of its MRs that has been deregistered since the post, or null.
  const MrRecord* deregistered_mr() const;
  /// Reports that deregistration. `consequence` ends the sentence.
  void report_deregistration(std::string_view consequence) const;
  /// For work that has been flushed or discarded. A deregistration counts as part of tearing the queue down,
  /// unless the program went on posting to it.
  void judge_teardown() const;

 private:
  template <typename Visit>
  void visit_first(std::uint64_t length, Visit visit) const;

  const QueueIdentity* queue_;
  std::string_view operation_;
  std::uint64_t wr_id_;
  CallSite* site_;
  std::vector<Buffer> buffers_;
};

/// Reports a new MR that ASan or Valgrind knows to reach outside its allocation.
void check_allocation_of(const MrRecord& mr);

}  // namespace rocemu::client::check
