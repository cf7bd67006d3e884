#include "emulator/client/verbs/object_table.hpp"

#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/names.hpp"
#include "emulator/client/common/long_wait.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/verbs/verbs_state.hpp"

namespace rocemu::client::verbs {

void register_object(const void* object, const ObjectRecord& record) {
  const Locked<VerbsState> process;
  process->objects[object] = record;
}

void unregister_object(const void* object) {
  const Locked<VerbsState> process;
  process->objects.erase(object);
}

ObjectRecord find_record(const void* object, abi::ObjectKind kind, std::string_view field, int error) {
  if (object == nullptr) throw abi::ErrnoError{EINVAL, std::string{field} + " is null"};
  if (check::Checker* checker = check::Checker::get()) checker->refuses_use(object, "as", field);
  const Locked<VerbsState> process;
  const auto found = process->objects.find(object);
  const auto fits = [&](abi::ObjectKind its) {
    return its == kind || (its == abi::ObjectKind::kParentDomain && kind == abi::ObjectKind::kPd);
  };
  if (found == process->objects.end() || !fits(found->second.kind))
    throw abi::ErrnoError{error, std::string{field} + " has been destroyed, or was never created"};
  return found->second;
}

std::string describe_users(const ObjectRecord& used, const char* otherwise) {
  // The library cannot name the MW: a bind is a send WQE, of which it keeps no record.
  if (used.kind == abi::ObjectKind::kMr)
    return "a memory window is still bound to the region: invalidate or deallocate that first";
  if (used.kind == abi::ObjectKind::kWq) return "the WQ is still in an indirection table";
  struct Users {
    std::uint64_t count = 0;
    const void* example = nullptr;
  };
  std::map<abi::ObjectKind, Users> by_kind;
  const Locked<VerbsState> process;
  for (const auto& [object, other] : process->objects) {
    if (other.ucontext != used.ucontext || std::ranges::find(other.uses, used.handle) == other.uses.end())
      continue;
    Users& users = by_kind[other.kind];
    users = {.count = users.count + 1, .example = object};
  }
  std::string list;
  for (const auto& [kind, users] : by_kind) {
    list += (list.empty() ? "" : ", ") + counted(users.count, describe(kind));
    if (kind != abi::ObjectKind::kQp) continue;
    list += (users.count == 1 ? " (qp_num " : " (one has qp_num ") +
            std::to_string(static_cast<const ibv_qp*>(users.example)->qp_num) + ')';
  }
  return list.empty() ? otherwise : "the " + std::string{describe(used.kind)} + " is still used by " + list;
}

}  // namespace rocemu::client::verbs
