// Flow rules (`ibv_flow`), and the counters that they can count with. The daemon parses the specs.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <optional>
#include <vector>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/flow_specs.hpp"
#include "emulator/abi/raw_packet.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

struct VerbsCounters : ibv_counters {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kFlowCounters;

  VerbsCounters(ibv_context* owner, abi::Handle handle)
      : ibv_counters{owner}, ucontext{ucontext_of(owner)}, id{handle} {}

  void prepare_to_destroy() const { throw_if_in_use(flow_rules > 0); }

  UserContext& ucontext;
  const abi::Handle id;
  std::atomic<unsigned> flow_rules = 0;
  std::mutex mutex;
  /// Which count goes where in the array that the program reads.
  std::vector<ibv_counter_attach_attr> points;
};

class VerbsFlow : public ibv_flow {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kFlow;

  VerbsFlow(VerbsQp& qp, abi::Handle id, VerbsCounters* counters)
      : ibv_flow{.context = qp.qp_base.context, .handle = raw(id)},
        ucontext{qp.ucontext},
        qp_{qp},
        counters_{counters} {
    ++qp_.flow_rules;
    if (counters_ != nullptr) ++counters_->flow_rules;
  }
  VerbsFlow(const VerbsFlow&) = delete;
  VerbsFlow& operator=(const VerbsFlow&) = delete;
  ~VerbsFlow() {
    --qp_.flow_rules;
    if (counters_ != nullptr) --counters_->flow_rules;
  }

  UserContext& ucontext;

 private:
  VerbsQp& qp_;
  VerbsCounters* counters_;
};

/// Copies the specs that follow the attribute in memory, and returns the counters of a count action, if there
/// is one. As in libibverbs, the attribute's own `size` is not looked at.
ibv_counters* copy_specs(const ibv_flow_attr& attribute, std::span<std::byte> into) {
  const auto* next = reinterpret_cast<const std::byte*>(&attribute + 1);
  ibv_counters* counters = nullptr;
  for (unsigned left = attribute.num_of_specs; left > 0 && into.size() >= sizeof(ibv_flow_spec); --left) {
    ibv_flow_spec spec{};
    std::memcpy(&spec, next, sizeof spec.hdr);
    // The daemon refuses any other spec from its header alone. Its size may lead out of the program's memory.
    const std::optional traits = abi::traits_of_flow_spec(std::bit_cast<std::uint32_t>(spec.hdr.type));
    const bool is_known = traits && traits->size == spec.hdr.size;
    if (is_known) std::memcpy(&spec, next, spec.hdr.size);
    std::memcpy(into.data(), &spec, sizeof spec);
    if (!is_known) break;
    if (spec.hdr.type == IBV_FLOW_SPEC_ACTION_COUNT) counters = spec.flow_count.counters;
    next += spec.hdr.size;
    into = into.subspan(spec.hdr.size);
  }
  return counters;
}

}  // namespace

ibv_flow* create_flow(ibv_qp* qp, ibv_flow_attr* attribute) {
  return object_from(Verb{"ibv_create_flow", qp}, [&] {
    auto& ours = validated<VerbsQp>(qp, "qp");
    if (attribute->comp_mask != 0) throw abi::ErrnoError{EINVAL, "comp_mask must be 0"};
    abi::CreateFlow request{.qp = ours.id,
                            .type = static_cast<abi::FlowType>(attribute->type),
                            .flags = abi::Flags<abi::FlowFlag>::from_bits(attribute->flags),
                            .priority = attribute->priority,
                            .port = attribute->port,
                            .spec_count = attribute->num_of_specs};
    ibv_counters* counters = copy_specs(*attribute, request.specs);
    request.counters = handle_if_given<VerbsCounters>(ours.ucontext, counters, "counters");
    const abi::Handle handle = ours.ucontext.call(request).handle;
    return adopt<VerbsFlow>(ours.ucontext, handle, {request.qp, request.counters}, [&] {
      return std::make_unique<VerbsFlow>(ours, handle, static_cast<VerbsCounters*>(counters));
    });
  });
}

int destroy_flow(ibv_flow* flow) { return destroy_object<VerbsFlow>("ibv_destroy_flow", flow); }

ibv_counters* create_counters(ibv_context* context, ibv_counters_init_attr* init) {
  return object_from(Verb{"ibv_create_counters", context}, [&] {
    if (init->comp_mask != 0) throw abi::ErrnoError{EOPNOTSUPP, "comp_mask must be 0"};
    UserContext& ucontext = ucontext_of(context);
    const abi::Handle handle = ucontext.call(abi::CreateFlowCounters{}).handle;
    return adopt<VerbsCounters>(ucontext, handle, {},
                                [&] { return std::make_unique<VerbsCounters>(context, handle); });
  });
}

int destroy_counters(ibv_counters* counters) {
  return destroy_object<VerbsCounters>("ibv_destroy_counters", counters);
}

int attach_counters_point_flow(ibv_counters* counters, ibv_counter_attach_attr* point, ibv_flow* flow) {
  return errno_from(Verb{"ibv_attach_counters_point_flow", counters}, [&] {
    auto& ours = validated<VerbsCounters>(counters, "counters");
    if (flow != nullptr)
      throw abi::ErrnoError{EOPNOTSUPP,
                            "flow must be null: give the counters to ibv_create_flow, in a count action"};
    if (point->comp_mask != 0) throw abi::ErrnoError{EOPNOTSUPP, "comp_mask must be 0"};
    if (point->counter_desc > IBV_COUNTER_BYTES)
      throw abi::ErrnoError{EOPNOTSUPP, "counter_desc must be IBV_COUNTER_PACKETS or IBV_COUNTER_BYTES"};
    if (ours.flow_rules > 0) throw abi::ErrnoError{EBUSY, "a flow rule already counts with the counters"};
    const std::scoped_lock lock{ours.mutex};
    ours.points.push_back(*point);
  });
}

int read_counters(ibv_counters* counters, std::uint64_t* values, std::uint32_t count, std::uint32_t flags) {
  return errno_from(Verb{"ibv_read_counters", counters}, [&] {
    auto& ours = validated<VerbsCounters>(counters, "counters");
    if ((flags & ~unsigned{IBV_READ_COUNTERS_ATTR_PREFER_CACHED}) != 0)
      throw abi::ErrnoError{EINVAL, "flags has an unknown bit"};
    const abi::FlowCounts counts = ours.ucontext.call(abi::ReadFlowCounters{.counters = ours.id});
    const std::scoped_lock lock{ours.mutex};
    if (std::ranges::any_of(ours.points, [&](const auto& point) { return point.index >= count; }))
      throw abi::ErrnoError{EINVAL, "ncounters is too small for the indices that have been attached"};
    std::fill_n(values, count, 0);
    for (const ibv_counter_attach_attr& point : ours.points)
      values[point.index] += point.counter_desc == IBV_COUNTER_PACKETS ? counts.packets : counts.bytes;
  });
}

}  // namespace rocemu::client::verbs
