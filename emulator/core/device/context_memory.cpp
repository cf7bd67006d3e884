// A context's protection domains, regions, windows and device memory.
#include "emulator/abi/errno_error.hpp"
#include "emulator/core/device/context.hpp"
#include "wire/format.hpp"

namespace rocemu::device {

using abi::Handle;
using abi::Refusal;

abi::Created Context::serve(const abi::CreateDomain& request) {
  const abi::ObjectKind kind = request.base != Handle::kNone ? abi::ObjectKind::kParentDomain : Domain::kKind;
  const Handle handle = reserve(kind);
  insert(kind, handle, std::make_shared<Domain>(device_.keys_, find_if_given<Domain>(request.base)));
  return {handle};
}

memory::Region Context::describe_region(const abi::RegisterRegion& request) const {
  if (request.is_null != 0) {
    // As on mlx5, where one key serves the whole device: it holds no PD, and peers can use it too.
    find_domain(request.domain);
    return {.access = {abi::Access::kLocalWrite, abi::Access::kRemoteWrite, abi::Access::kRemoteRead},
            .length = std::numeric_limits<std::uint64_t>::max(),
            .space = &device_.null_space_};
  }
  memory::AddressSpace& space = client_.address_space();
  const memory::Region region{
      .domain = find_domain(request.domain),
      .access = request.access,
      .address = request.address,
      .length = request.length,
      .iova = request.access.has(abi::Access::kZeroBased) ? 0 : request.iova,
      .space = request.access.has(abi::Access::kOnDemand) ? &space.on_demand() : &space};
  check_region(region);
  if (const std::uint64_t most = device_.limits().max_mr_size; region.length > most)
    throw Refusal{EINVAL, fmt::format("length is {}, and max_mr_size is {}", region.length, most)};
  if (!(region.access & (abi::kRemoteRights | abi::Flags{abi::Access::kBind, abi::Access::kOnDemand}))
           .empty())
    space.expose();
  return region;
}

abi::CreatedKey Context::serve(const abi::RegisterRegion& request) {
  const Handle handle = reserve(Region::kKind);
  const auto region = std::make_shared<Region>(device_.keys_, describe_region(request));
  region->device_memory = find_if_given<DeviceMemory>(request.device_memory);
  region->is_null = request.is_null != 0;
  insert(handle, region);
  return {.handle = handle, .key = region->key()};
}

abi::Done Context::serve(const abi::ReregisterRegion& request) {
  const std::shared_ptr<Region> region = find<Region>(request.region);
  if (region->is_null || region->device_memory || request.anew.is_null != 0)
    throw Refusal{EINVAL, "neither the null region nor one of device memory can be registered again"};
  if (region->bound_windows > 0) throw Refusal{EBUSY, "windows are bound to the region"};
  region->region = describe_region(request.anew);
  region->mapping.reset();
  region->is_valid = true;
  return {};
}

void Context::map_region(Handle handle, std::unique_ptr<memory::AddressSpace> mapping) {
  const std::shared_ptr<Region> region = find<Region>(handle);
  if (region->region.space != &client_.address_space() || region->bound_windows > 0)
    throw Refusal{EINVAL, "only a new, plain region can be mapped"};
  region->mapping = std::move(mapping);
  region->region.space = region->mapping.get();
}

abi::LocateOnDemand::Reply Context::serve(const abi::LocateOnDemand& request) const {
  const auto found = find_domain(request.domain)->translate(request.segment, {.rights = request.rights});
  if (found.fault) {
    const int error =
        *found.fault == memory::Fault::kMissingRight || *found.fault == memory::Fault::kWrongDomain ? EPERM
                                                                                                    : EFAULT;
    throw Refusal{error, fmt::format("sg_list: {}", *found.fault)};
  }
  if (!found.region->access.has(abi::Access::kOnDemand))
    throw Refusal{EINVAL, "sg_list: the region lacks IBV_ACCESS_ON_DEMAND"};
  return {found.address};
}

abi::CreatedKey Context::serve(const abi::CreateWindow& request) {
  if (request.type != abi::WindowType::kOne && request.type != abi::WindowType::kTwo)
    throw Refusal{EINVAL, "type must be 1 or 2"};
  const Handle handle = reserve(Window::kKind);
  const auto window = std::make_shared<Window>(
      device_.keys_, memory::Region{.domain = find_domain(request.domain)}, request.type);
  insert(handle, window);
  return {.handle = handle, .key = window->key()};
}

abi::Created Context::serve(const abi::AllocateDeviceMemory& request) {
  const std::uint64_t most = device_.limits().max_dm_size;
  if (request.size == 0 || request.size > most)
    throw Refusal{EINVAL, fmt::format("length is {}, and must be from 1 to {}", request.size, most)};
  const Handle handle = reserve(DeviceMemory::kKind);
  if (const std::uint64_t left = most - device_.device_memory_in_use_; request.size > left)
    throw Refusal{ENOMEM, fmt::format("{} has only {} bytes of device memory left", device_.name(), left)};
  insert(handle, std::make_shared<DeviceMemory>(DeviceMemory{request.size}));
  device_.device_memory_in_use_ += request.size;
  return {handle};
}

}  // namespace rocemu::device
