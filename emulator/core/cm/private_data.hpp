// Moves a program's private data between its parameters and the fixed area of a CM message.
#pragma once

#include "emulator/abi/cm.hpp"
#include "wire/bytes.hpp"

namespace rocemu::cm {

inline Bytes private_data_of(const abi::CmParameters& parameters) {
  return Bytes{parameters.private_data}.first(parameters.private_size);
}

abi::CmParameters with_private_data(abi::CmParameters parameters, Bytes private_data);
/// Throws EINVAL, with a message that names the limit.
void check_private_size(const abi::CmParameters& parameters, std::size_t limit);
/// Fills a message's private data area. Throws EINVAL if the data does not fit.
void pack_private_data(const abi::CmParameters& parameters, MutableBytes area);

}  // namespace rocemu::cm
