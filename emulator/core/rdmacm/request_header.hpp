// Where a request's private data holds the addresses and the source port. Most port spaces put an IP CM
// header before the program's data. On SDP's, the program's data is a Hello, and rdma_cm fills in its address
// fields.
#pragma once

#include "emulator/abi/cm.hpp"
#include "wire/ip_service.hpp"

namespace rocemu::rdmacm {

/// The parameters to send, for those that the program gave. `room` is the size of the message's private data.
/// Throws EINVAL if the program's data does not fit, or is no Hello where it must be one.
abi::CmParameters with_request_header(const abi::CmParameters& given, abi::PortSpace port_space,
                                      const wire::IpServiceHeader& header, std::size_t room);
/// The parameters that the listening program gets, for those of a request.
abi::CmParameters without_request_header(const abi::CmParameters& received, abi::PortSpace port_space);
std::optional<wire::IpServiceHeader> request_header_in(const abi::CmParameters& received,
                                                       abi::PortSpace port_space);

}  // namespace rocemu::rdmacm
