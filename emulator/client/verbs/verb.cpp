#include "emulator/client/verbs/verb.hpp"

#include "emulator/client/common/process_state.hpp"
#include "emulator/client/verbs/device_list.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verbs_state.hpp"

namespace rocemu::client::verbs {
namespace {

/// The pointer may be stale, so it is looked up and not followed.
std::uint64_t guid_of_object(const void* object) {
  const Locked<VerbsState> process;
  const auto found = process->objects.find(object);
  return found != process->objects.end() ? found->second.ucontext->guid() : 0;
}

}  // namespace

int Verb::find_refusal() const {
  if (check::Checker* checker = check::Checker::get();
      checker != nullptr && checker->refuses_use(object_, "to", name_))
    return fail_call(name_, EINVAL, "the object has been destroyed");
  if (!may_fail_call(name_)) return 0;
  return error_by_rule(name_, device_ != nullptr ? VerbsDevice::of(device_).guid : guid_of_object(object_));
}

}  // namespace rocemu::client::verbs
