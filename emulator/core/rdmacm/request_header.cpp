#include "emulator/core/rdmacm/request_header.hpp"

#include "emulator/abi/errno_error.hpp"
#include "emulator/core/cm/private_data.hpp"
#include "wire/sdp.hpp"

namespace rocemu::rdmacm {
namespace {

static_assert(abi::PortSpace{wire::kSdpPortSpace} == abi::PortSpace::kSdp);

constexpr std::size_t kHeaderSize = wire::IpServiceHeader::kSize;

abi::CmParameters with_addresses_in_hello(const abi::CmParameters& given,
                                          const wire::IpServiceHeader& header) {
  abi::CmParameters sent = given;
  sent.private_data = {};
  sent.private_size = wire::SdpHello::kHelloSize;
  copy_bytes(cm::private_data_of(given), sent.private_data);
  if (!wire::SdpHello::parse(sent.private_data).has_known_version())
    throw abi::ErrnoError{EINVAL, "on SDP's port space, the private data must be a Hello of major version 2"};
  wire::put_addresses_in_hello(header, sent.private_data);
  return sent;
}

}  // namespace

abi::CmParameters with_request_header(const abi::CmParameters& given, abi::PortSpace port_space,
                                      const wire::IpServiceHeader& header, std::size_t room) {
  const bool is_sdp = port_space == abi::PortSpace::kSdp;
  cm::check_private_size(given, is_sdp ? room : room - kHeaderSize);
  if (is_sdp) return with_addresses_in_hello(given, header);

  abi::CmParameters sent = given;
  header.write(sent.private_data);
  copy_bytes(cm::private_data_of(given), MutableBytes{sent.private_data}.subspan(kHeaderSize));
  sent.private_size += kHeaderSize;
  return sent;
}

abi::CmParameters without_request_header(const abi::CmParameters& received, abi::PortSpace port_space) {
  if (port_space == abi::PortSpace::kSdp) return received;
  return cm::with_private_data(received, cm::private_data_of(received).subspan(kHeaderSize));
}

std::optional<wire::IpServiceHeader> request_header_in(const abi::CmParameters& received,
                                                       abi::PortSpace port_space) {
  const Bytes private_data = cm::private_data_of(received);
  return port_space == abi::PortSpace::kSdp ? wire::addresses_in_hello(private_data)
                                            : wire::IpServiceHeader::parse(private_data);
}

}  // namespace rocemu::rdmacm
