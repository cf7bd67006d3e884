#include "dpdk_port/xdp_link.hpp"

#include <bpf/libbpf.h>
#include <fmt/format.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "dpdk_port/shared_interface.hpp"
#include "emulator/abi/errno_error.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/shared_memory.hpp"

// Link-time optimisation may put this into another object than the code that reads it, so the names are
// global.
asm(".pushsection .rodata\n"
    ".globl rocemu_xdp_program, rocemu_xdp_program_size\n"
    "rocemu_xdp_program:\n"
    ".incbin \"" ROCEMU_XDP_PROGRAM
    "\"\n"
    "1: .balign 8\n"
    "rocemu_xdp_program_size: .quad 1b - rocemu_xdp_program\n"
    ".popsection");
// NOLINTNEXTLINE(modernize-avoid-c-arrays): only the assembler knows its size.
extern "C" [[gnu::visibility("hidden")]] const std::byte rocemu_xdp_program[];
extern "C" [[gnu::visibility("hidden")]] const std::uint64_t rocemu_xdp_program_size;

namespace rocemu::dpdk {
namespace {

/// The driver takes a program only by its path.
os::UniqueFd xdp_program_as_file() {
  os::UniqueFd file = os::create_sealed_memory("rocemu-xdp", rocemu_xdp_program_size);
  std::memcpy(os::Mapping{file}.data(), rocemu_xdp_program, rocemu_xdp_program_size);
  return file;
}

void check_fit_for_xdp(const std::string& name) {
  // The driver would remove another XDP program as it closes.
  std::uint32_t program = 0;
  if (bpf_xdp_query_id(static_cast<int>(if_nametoindex(name.c_str())), 0, &program) == 0 && program != 0) {
    throw std::runtime_error{fmt::format(
        "{0} already has an XDP program: remove it with `ip link set {0} xdp off`, or use --driver af_packet",
        name)};
  }
  ethtool_channels channels{.cmd = ETHTOOL_GCHANNELS};
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_data = reinterpret_cast<char*>(&channels);
  const os::UniqueFd any{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  if (ioctl(any.get(), SIOCETHTOOL, &request) == 0 && channels.rx_count + channels.combined_count > 1) {
    throw std::runtime_error{
        fmt::format("af_xdp serves one queue, and {0} has more: run `ethtool -L {0} combined 1`, or use "
                    "--driver af_packet",
                    name)};
  }
}

int log_for_libbpf(libbpf_print_level /*level*/, const char* format, va_list arguments) {
  std::array<char, 512> text{};
  std::ignore = std::vsnprintf(text.data(), text.size(), format, arguments);
  const std::string_view line{text.data()};
  os::log(os::LogLevel::kDebug, line.substr(0, line.find('\n')));
  return 0;
}

}  // namespace

std::unique_ptr<XdpLink> XdpLink::open(const Eal& eal, const netdev::LinkState& state) {
  libbpf_set_print(log_for_libbpf);
  check_fit_for_xdp(state.interface);
  const os::UniqueFd program = xdp_program_as_file();
  const SocketFinder finder{AF_XDP};
  // Busy polling would have the kernel wait for us before it receives anything, its own traffic included.
  // Without it, DPDK waits up to a second whenever a NIC in zero-copy mode asks to be woken.
  const std::uint16_t port_id = eal.add_virtual_device(
      fmt::format("net_af_xdp{},iface={},busy_budget=0,force_copy=1,xdp_prog=/proc/self/fd/{}",
                  finder.count_before(), state.interface, program.get()));
  std::unique_ptr<XdpLink> link;
  try {
    without_changing_interfaces([&] { link = std::make_unique<XdpLink>(port_id, state); });
  } catch (const std::runtime_error& error) {
    throw std::runtime_error{fmt::format(
        "af_xdp needs root, and an MTU on {} that XDP allows; --driver af_packet needs neither: {}",
        state.interface, error.what())};
  }
  link->socket_ = finder.copy_new_socket();
  return link;
}

// XDP cannot copy a frame, so whatever a raw packet QP might want would be taken away from the kernel.
void XdpLink::set_promiscuous(bool is_on) {
  if (is_on)
    throw abi::ErrnoError{EOPNOTSUPP, "af_xdp receives only RoCE, so flow rules need --driver af_packet"};
}

std::unique_ptr<netdev::Link> open_xdp_link(const Eal& eal, const netdev::LinkState& state) {
  return XdpLink::open(eal, state);
}

}  // namespace rocemu::dpdk
