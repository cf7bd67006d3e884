// A context's protection domains, regions, windows and device memory.
#include "emulator/abi/errno_error.hpp"
#include "emulator/core/device/context.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

using abi::ErrnoError;
using abi::Handle;

abi::Created Context::serve(const abi::AllocPd& request) {
  const abi::ObjectKind kind = request.base != Handle::kNone ? abi::ObjectKind::kParentDomain : Pd::kKind;
  const Handle handle = reserve(kind);
  insert(kind, handle, std::make_shared<Pd>(device_.keys_, find_if_given<Pd>(request.base)));
  return {handle};
}

memory::Mr Context::describe_mr(const abi::RegisterMr& request) const {
  if (request.is_null != 0) {
    // As on mlx5, where one key serves the whole device: it holds no PD, and peers can use it too.
    find_pd(request.pd);
    return {.access = {abi::Access::kLocalWrite, abi::Access::kRemoteWrite, abi::Access::kRemoteRead},
            .length = std::numeric_limits<std::uint64_t>::max(),
            .space = &device_.null_space_};
  }
  memory::AddressSpace& space = client_.address_space();
  const memory::Mr mr{.pd = find_pd(request.pd),
                      .access = request.access,
                      .address = request.address,
                      .length = request.length,
                      .iova = request.access.has(abi::Access::kZeroBased) ? 0 : request.iova,
                      .space = request.access.has(abi::Access::kOnDemand) ? &space.on_demand() : &space};
  check_mr(mr);
  if (const std::uint64_t most = device_.limits().max_mr_size; mr.length > most)
    throw ErrnoError{EINVAL, fmt::format("length is {}, and max_mr_size is {}", mr.length, most)};
  return mr;
}

abi::CreatedKey Context::serve(const abi::RegisterMr& request) {
  const Handle handle = reserve(Mr::kKind);
  const auto mr = std::make_shared<Mr>(device_.keys_, describe_mr(request));
  mr->device_memory = find_if_given<DeviceMemory>(request.device_memory);
  mr->is_null = request.is_null != 0;
  insert(handle, mr);
  return {.handle = handle, .key = mr->key()};
}

abi::Done Context::serve(const abi::ReregisterMr& request) {
  const std::shared_ptr<Mr> mr = find<Mr>(request.mr);
  if (mr->is_null || mr->device_memory || request.anew.is_null != 0)
    throw ErrnoError{EINVAL, "neither the null region nor one of device memory can be registered again"};
  if (mr->bound_mws > 0) throw ErrnoError{EBUSY, "windows are bound to the region"};
  mr->mr = describe_mr(request.anew);
  mr->mapping.reset();
  mr->is_valid = true;
  return {};
}

void Context::map_mr(Handle handle, std::unique_ptr<memory::AddressSpace> mapping) {
  const std::shared_ptr<Mr> mr = find<Mr>(handle);
  if (mr->mr.space != &client_.address_space() || mr->bound_mws > 0)
    throw ErrnoError{EINVAL, "only a new, plain region can be mapped"};
  mr->mapping = std::move(mapping);
  mr->mr.space = mr->mapping.get();
}

abi::LocateOnDemand::Reply Context::serve(const abi::LocateOnDemand& request) const {
  const auto found = find_pd(request.pd)->translate(request.sge, {.rights = request.rights});
  if (found.error) {
    const int code =
        *found.error == memory::AccessError::kMissingRight || *found.error == memory::AccessError::kWrongPd
            ? EPERM
            : EFAULT;
    throw ErrnoError{code, fmt::format("sg_list: {}", *found.error)};
  }
  if (!found.mr->access.has(abi::Access::kOnDemand))
    throw ErrnoError{EINVAL, "sg_list: the region lacks IBV_ACCESS_ON_DEMAND"};
  return {found.address};
}

abi::CreatedKey Context::serve(const abi::AllocMw& request) {
  if (request.type != abi::MwType::kOne && request.type != abi::MwType::kTwo)
    throw ErrnoError{EINVAL, "type must be 1 or 2"};
  const Handle handle = reserve(Mw::kKind);
  const auto mw = std::make_shared<Mw>(device_.keys_, memory::Mr{.pd = find_pd(request.pd)}, request.type);
  insert(handle, mw);
  return {.handle = handle, .key = mw->key()};
}

abi::Created Context::serve(const abi::AllocateDeviceMemory& request) {
  const std::uint64_t most = device_.limits().max_dm_size;
  if (request.size == 0 || request.size > most)
    throw ErrnoError{EINVAL, fmt::format("length is {}, and must be from 1 to {}", request.size, most)};
  const Handle handle = reserve(DeviceMemory::kKind);
  if (const std::uint64_t left = most - device_.device_memory_in_use_; request.size > left)
    throw ErrnoError{ENOMEM, fmt::format("{} has only {} bytes of device memory left", device_.name(), left)};
  insert(handle, std::make_shared<DeviceMemory>(DeviceMemory{request.size}));
  device_.device_memory_in_use_ += request.size;
  return {handle};
}

}  // namespace rocemu::device
