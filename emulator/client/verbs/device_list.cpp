#include "emulator/client/verbs/device_list.hpp"

#include <endian.h>

#include <atomic>
#include <memory>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/daemon_socket.hpp"
#include "emulator/client/common/process_state.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/verbs_state.hpp"
#include "emulator/os/control_client.hpp"
#include "emulator/os/log.hpp"
#include "emulator/os/placement.hpp"

namespace rocemu::client::verbs {
namespace {

void set_text(std::span<char> field, const std::string& text) { text.copy(field.data(), field.size() - 1); }

VerbsDevice* intern(const std::string& socket, const abi::PortIdentity& identity) {
  const Locked<VerbsState> process;
  for (VerbsDevice& known : process->devices) {
    if (known.socket == socket && known.guid == identity.guid) return &known;
  }
  VerbsDevice& device = process->devices.emplace_back();
  device.socket = socket;
  device.guid = identity.guid;
  device.index = static_cast<int>(identity.device_index);
  device.node_type = IBV_NODE_CA;
  device.transport_type = IBV_TRANSPORT_IB;
  const std::string name = identity.device_name.data();
  set_text(device.name, name);
  set_text(device.dev_name, abi::verbs_file_of(name));
  set_text(device.dev_path, "/sys/class/infiniband_verbs/" + abi::verbs_file_of(name));
  set_text(device.ibdev_path, "/sys/class/infiniband/" + name);
  return &device;
}

abi::ListPorts::Reply ask_for_devices(const std::string& socket) {
  try {
    return os::ControlClient{socket}.call(abi::ListPorts{os::own_view()});
  } catch (const std::runtime_error& error) {
    // The program would only say that there is no device, so the reason is logged at every level.
    static std::atomic_flag reported;
    if (!reported.test_and_set()) os::log(os::LogLevel::kError, error.what());
    const auto* failure = dynamic_cast<const std::system_error*>(&error);
    if (failure != nullptr && (failure->code().value() == EMFILE || failure->code().value() == ENFILE)) throw;
    // Programs know this errno as "no RDMA here".
    throw abi::ErrnoError{ENOSYS, "no daemon could be asked"};
  }
}

}  // namespace

}  // namespace rocemu::client::verbs

using namespace rocemu::client;
using namespace rocemu::client::verbs;

ibv_device** ibv_get_device_list(int* num_devices) {
  if (num_devices != nullptr) *num_devices = 0;
  forget_call_rules();
  return object_from(Verb{__func__}, [&] {
    const std::string socket = daemon_socket();
    const rocemu::abi::ListPorts::Reply reply = ask_for_devices(socket);
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): verbs returns one.
    auto list = std::make_unique<ibv_device*[]>(reply.count + 1);
    std::size_t count = 0;
    for (const rocemu::abi::PortIdentity& port : std::span{reply.ports}.first(reply.count)) {
      if (port.number == rocemu::abi::kFirstPort) list[count++] = intern(socket, port);
    }
    if (num_devices != nullptr) *num_devices = static_cast<int>(count);
    return list;
  });
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

__be64 ibv_get_device_guid(ibv_device* device) { return htobe64(VerbsDevice::of(device).guid); }

int ibv_get_device_index(ibv_device* device) { return VerbsDevice::of(device).index; }
