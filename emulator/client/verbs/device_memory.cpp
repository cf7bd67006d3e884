// Device memory (`ibv_dm`), which a program reaches only by copying, and the MRs that cover it.
#include <cstring>

#include "emulator/abi/control.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/event.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/mr.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/user_context.hpp"
#include "emulator/client/verbs/verb.hpp"

namespace rocemu::client::verbs {
namespace {

struct VerbsDm : ibv_dm {
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kDeviceMemory;

  std::byte* at(std::uint64_t offset, std::size_t length, int error) {
    if (offset > bytes.size() || length > bytes.size() - offset)
      throw abi::ErrnoError{error, "dm_offset and length are not inside the device memory"};
    return bytes.data() + offset;
  }

  UserContext& ucontext;
  std::vector<std::byte> bytes;
};

/// Copies must be of whole, aligned words, as on Mellanox hardware.
std::byte* words_at(ibv_dm* dm, std::uint64_t offset, std::size_t length) {
  auto& memory = *static_cast<VerbsDm*>(dm);
  if (memory.ucontext.is_inherited()) throw abi::ErrnoError{EIO, UserContext::kInheritedReason};
  if (offset % abi::kDeviceMemoryWord != 0 || length % abi::kDeviceMemoryWord != 0)
    throw abi::ErrnoError{EINVAL, "dm_offset and length must be multiples of 4"};
  return memory.at(offset, length, EFAULT);
}

int memcpy_to_dm(ibv_dm* dm, std::uint64_t offset, const void* from, std::size_t length) {
  return errno_from(Verb{"ibv_memcpy_to_dm", dm},
                    [&] { std::memcpy(words_at(dm, offset, length), from, length); });
}

int memcpy_from_dm(void* to, ibv_dm* dm, std::uint64_t offset, std::size_t length) {
  return errno_from(Verb{"ibv_memcpy_from_dm", dm},
                    [&] { std::memcpy(to, words_at(dm, offset, length), length); });
}

}  // namespace

// MRs of device memory are zero-based, so any `log_align_req` is met.
ibv_dm* alloc_dm(ibv_context* context, ibv_alloc_dm_attr* init) {
  return object_from(Verb{"ibv_alloc_dm", context}, [&] {
    if (init->comp_mask != 0) throw abi::ErrnoError{EINVAL, "comp_mask must be 0"};
    UserContext& ucontext = ucontext_of(context);
    const abi::Handle handle = ucontext.call(abi::AllocateDeviceMemory{.size = init->length}).handle;
    const ibv_dm visible{.context = context,
                         .memcpy_to_dm = memcpy_to_dm,
                         .memcpy_from_dm = memcpy_from_dm,
                         .comp_mask = IBV_DM_MASK_HANDLE,
                         .handle = raw(handle)};
    return adopt<VerbsDm>(ucontext, handle, {}, [&] {
      return std::make_unique<VerbsDm>(VerbsDm{visible, ucontext, std::vector<std::byte>(init->length)});
    });
  });
}

int free_dm(ibv_dm* dm) { return destroy_object<VerbsDm>("ibv_free_dm", dm); }

ibv_mr* reg_dm_mr(ibv_pd* pd, ibv_dm* dm, std::uint64_t offset, std::size_t length, unsigned access) {
  return object_from(Verb{"ibv_reg_dm_mr", pd}, [&] {
    const abi::Flags<abi::Access> rights = to_access_flags(access);
    if (!rights.has(abi::Access::kZeroBased) || rights.has(abi::Access::kOnDemand))
      throw abi::ErrnoError{EINVAL, "access must have IBV_ACCESS_ZERO_BASED, and not IBV_ACCESS_ON_DEMAND"};
    if (offset % abi::kDeviceMemoryWord != 0)
      throw abi::ErrnoError{EINVAL, "dm_offset must be a multiple of 4"};
    const abi::Handle memory = handle_in<VerbsDm>(VerbsPd::in_this_process(pd).ucontext, dm, "dm");
    const std::byte* start = static_cast<VerbsDm*>(dm)->at(offset, length, EINVAL);
    return make_mr(pd, nullptr,
                   {.access = rights,
                    .address = reinterpret_cast<std::uintptr_t>(start),
                    .length = length,
                    .device_memory = memory});
  });
}

}  // namespace rocemu::client::verbs
