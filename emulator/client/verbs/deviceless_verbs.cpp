// The functions of libibverbs that need no device. A program that opens libibverbs with dlopen() looks them
// up here. Programs match on the strings, so those are the same as in libibverbs.
#include <fcntl.h>
#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <initializer_list>
#include <string>

#include "emulator/abi/rates.hpp"
#include "emulator/client/common/no_cancellation.hpp"
#include "emulator/os/unique_fd.hpp"

namespace {

const char* text_at(int index, std::initializer_list<const char*> texts) {
  return index >= 0 && static_cast<std::size_t>(index) < texts.size() ? std::data(texts)[index] : "unknown";
}

}  // namespace

using rocemu::abi::Rate;

int ibv_rate_to_mult(ibv_rate rate) { return find_rate(&Rate::code, rate).multiple; }
int ibv_rate_to_mbps(ibv_rate rate) { return find_rate(&Rate::code, rate).mbps; }
ibv_rate mult_to_ibv_rate(int mult) { return static_cast<ibv_rate>(find_rate(&Rate::multiple, mult).code); }
ibv_rate mbps_to_ibv_rate(int mbps) { return static_cast<ibv_rate>(find_rate(&Rate::mbps, mbps).code); }

const char* ibv_node_type_str(ibv_node_type node_type) {
  return text_at(node_type - IBV_NODE_CA,
                 {"InfiniBand channel adapter", "InfiniBand switch", "InfiniBand router", "iWARP NIC",
                  "usNIC", "usNIC UDP", "unspecified"});
}

const char* ibv_port_state_str(ibv_port_state port_state) {
  return text_at(port_state, {"no state change (NOP)", "down", "init", "armed", "active", "active defer"});
}

const char* ibv_event_type_str(ibv_event_type event) {
  return text_at(event, {"CQ error",
                         "local work queue catastrophic error",
                         "invalid request local work queue error",
                         "local access violation work queue error",
                         "communication established",
                         "send queue drained",
                         "path migrated",
                         "path migration request error",
                         "local catastrophic error",
                         "port active",
                         "port error",
                         "LID change",
                         "P_Key change",
                         "SM change",
                         "SRQ catastrophic error",
                         "SRQ limit reached",
                         "last WQE reached",
                         "client reregistration",
                         "GID table change",
                         "WQ fatal"});
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  return text_at(status, {"success",
                          "local length error",
                          "local QP operation error",
                          "local EE context operation error",
                          "local protection error",
                          "Work Request Flushed Error",
                          "memory management operation error",
                          "bad response error",
                          "local access error",
                          "remote invalid request error",
                          "remote access error",
                          "remote operation error",
                          "transport retry counter exceeded",
                          "RNR retry counter exceeded",
                          "local RDD violation error",
                          "remote invalid RD request",
                          "aborted error",
                          "invalid EE context number",
                          "invalid EE context state",
                          "fatal error",
                          "response timeout error",
                          "general error",
                          "TM error",
                          "TM software rendezvous"});
}

// libibverbs exports these, but declares them in no public header.
extern "C" {

const char* ibv_get_sysfs_path() { return "/sys"; }

/// Returns the length of the file's text without its final newline, or -1.
int ibv_read_sysfs_file(const char* directory, const char* file, char* buffer, std::size_t size) {
  const rocemu::client::NoCancellation no_cancellation;
  const rocemu::os::UniqueFd opened{
      open((std::string{directory} + '/' + file).c_str(), O_RDONLY | O_CLOEXEC)};
  ssize_t length = opened ? read(opened.get(), buffer, size) : -1;
  if (length > 0 && buffer[length - 1] == '\n') --length;
  if (length < 0 || static_cast<std::size_t>(length) == size) return -1;
  buffer[length] = '\0';
  return static_cast<int>(length);
}
}
