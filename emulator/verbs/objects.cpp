#include "emulator/verbs/objects.hpp"

namespace rocemu::verbs {

void enrol(const void* object, const Enrolment& enrolment) {
  Process& process = Process::get();
  const std::scoped_lock lock{process.mutex};
  process.objects[object] = enrolment;
}

void strike_off(const void* object) {
  Process& process = Process::get();
  const std::scoped_lock lock{process.mutex};
  process.objects.erase(object);
}

Enrolment look_up(const void* object, abi::ObjectKind kind, std::string_view field, int error) {
  if (object == nullptr) throw abi::Refusal{EINVAL, std::string{field} + " is null"};
  Process& process = Process::get();
  const std::scoped_lock lock{process.mutex};
  const auto found = process.objects.find(object);
  const auto fits = [&](abi::ObjectKind its) {
    return its == kind || (its == abi::ObjectKind::kParentDomain && kind == abi::ObjectKind::kDomain);
  };
  if (found == process.objects.end() || !fits(found->second.kind))
    throw abi::Refusal{error, std::string{field} + " has been destroyed, or was never created"};
  return found->second;
}

}  // namespace rocemu::verbs
