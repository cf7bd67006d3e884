// The functions of libibverbs that need no device. A program that opens the library with dlopen()
// looks them up here, and programs match on the texts, so those are the ones that they know.
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>

#include "emulator/os/unique_fd.hpp"
#include "emulator/verbs/entry.hpp"

namespace {

const char* text_at(int index, std::initializer_list<const char*> texts) {
  return index >= 0 && static_cast<std::size_t>(index) < texts.size() ? std::data(texts)[index] : "unknown";
}

struct Rate {
  ibv_rate code;
  int mbps;
  /// Of 2.5 Gb/s, where libibverbs defines one.
  int multiple = -1;
};

constexpr std::array<Rate, 23> kRates{{
    {IBV_RATE_2_5_GBPS, 2'500, 1},        {IBV_RATE_5_GBPS, 5'000, 2},
    {IBV_RATE_10_GBPS, 10'000, 4},        {IBV_RATE_14_GBPS, 14'062},
    {IBV_RATE_20_GBPS, 20'000, 8},        {IBV_RATE_25_GBPS, 25'781},
    {IBV_RATE_28_GBPS, 28'125, 11},       {IBV_RATE_30_GBPS, 30'000, 12},
    {IBV_RATE_40_GBPS, 40'000, 16},       {IBV_RATE_50_GBPS, 53'125, 20},
    {IBV_RATE_56_GBPS, 56'250},           {IBV_RATE_60_GBPS, 60'000, 24},
    {IBV_RATE_80_GBPS, 80'000, 32},       {IBV_RATE_100_GBPS, 103'125},
    {IBV_RATE_112_GBPS, 112'500},         {IBV_RATE_120_GBPS, 120'000, 48},
    {IBV_RATE_168_GBPS, 168'750},         {IBV_RATE_200_GBPS, 206'250},
    {IBV_RATE_300_GBPS, 309'375},         {IBV_RATE_400_GBPS, 425'000, 160},
    {IBV_RATE_600_GBPS, 637'500, 240},    {IBV_RATE_800_GBPS, 850'000, 320},
    {IBV_RATE_1200_GBPS, 1'275'000, 480},
}};

template <typename Field>
Rate find_rate(Field Rate::* field, Field value) {
  const auto* found = std::ranges::find(kRates, value, field);
  return found != kRates.end() && static_cast<int>(value) > 0 ? *found : Rate{IBV_RATE_MAX, -1};
}

}  // namespace

int ibv_rate_to_mult(ibv_rate rate) { return find_rate(&Rate::code, rate).multiple; }
int ibv_rate_to_mbps(ibv_rate rate) { return find_rate(&Rate::code, rate).mbps; }
ibv_rate mult_to_ibv_rate(int mult) { return find_rate(&Rate::multiple, mult).code; }
ibv_rate mbps_to_ibv_rate(int mbps) { return find_rate(&Rate::mbps, mbps).code; }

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

// Exported by libibverbs, but declared in no public header.
extern "C" {

const char* ibv_get_sysfs_path() { return "/sys"; }

/// Returns the length of the file's text without its final newline, or -1.
int ibv_read_sysfs_file(const char* directory, const char* file, char* buffer, std::size_t size) {
  const rocemu::verbs::NoCancellation no_cancellation;
  const rocemu::os::UniqueFd opened{
      open((std::string{directory} + '/' + file).c_str(), O_RDONLY | O_CLOEXEC)};
  ssize_t length = opened ? read(opened.get(), buffer, size) : -1;
  if (length > 0 && buffer[length - 1] == '\n') --length;
  if (length < 0 || static_cast<std::size_t>(length) == size) return -1;
  buffer[length] = '\0';
  return static_cast<int>(length);
}
}
