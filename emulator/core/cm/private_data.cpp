#include "emulator/core/cm/private_data.hpp"

#include <fmt/format.h>

#include "emulator/abi/errno_error.hpp"

namespace rocemu::cm {

abi::CmParameters with_private_data(abi::CmParameters parameters, Bytes private_data) {
  parameters.private_data = {};
  copy_bytes(private_data, parameters.private_data);
  parameters.private_size = static_cast<std::uint8_t>(private_data.size());
  return parameters;
}

void check_private_size(const abi::CmParameters& parameters, std::size_t limit) {
  if (parameters.private_size <= limit) return;
  throw abi::ErrnoError{EINVAL, fmt::format("private_data_len is {}, and this message has room for {}",
                                            parameters.private_size, limit)};
}

void pack_private_data(const abi::CmParameters& parameters, MutableBytes area) {
  check_private_size(parameters, area.size());
  copy_bytes(private_data_of(parameters), area);
}

}  // namespace rocemu::cm
