// The daemon does not trust what comes over its socket.
#include <fcntl.h>
#include <sys/mman.h>

#include <cstring>
#include <random>

#include "emulator/abi/cm.hpp"
#include "emulator/abi/doorbell.hpp"
#include "emulator/os/shared_memory.hpp"
#include "tests/verbs/raw_client.hpp"

namespace rocemu::test {
namespace {

TEST_CASE("A malformed request is refused with its reason") {
  RawClient client;
  const abi::RequestHeader newer{.version = abi::kVersion + 1};
  CHECK(
      client.exchange(os::bytes_of(newer)) ==
      std::pair<int, std::string>{EPROTO, fmt::format("the client has ring version {}, and the daemon has {}",
                                                      abi::kVersion + 1, abi::kVersion)});
  CHECK(client.exchange(os::bytes_of('x')).first == EPROTO);
  CHECK(client.exchange(os::bytes_of(abi::RequestHeader{.type = abi::RequestType{99}})).first == EPROTO);
  CHECK_THROWS_WITH(client.control.call(abi::CreateDomain{}), has_text("no device open"));
  CHECK_THROWS_WITH(client.open("/proc/self/status"), has_text("not one of /proc/self/mem"));
  CHECK_THROWS_WITH(client.open("/dev/null"), has_text("not one of /proc/self/mem"));
}

TEST_CASE("Random requests and a scribbled doorbell do not harm another client") {
  const Pair bystanders;
  RawClient client;
  const std::array<os::UniqueFd, 3> shared = client.open();
  CHECK(ftruncate(shared[0].get(), 0) == -1);
  const os::Mapping doorbell{shared[0]};
  std::memset(doorbell.data(), 0xFF, doorbell.size());

  constexpr std::array kSizes{sizeof(abi::Done),           sizeof(abi::Destroy),
                              sizeof(abi::CreateSrq),      sizeof(abi::CreateAddressHandle),
                              sizeof(abi::RegisterRegion), sizeof(abi::CreateQp),
                              sizeof(abi::ModifyQp),       sizeof(abi::AttachToGroup),
                              sizeof(abi::SetCmOption),    sizeof(abi::BindCmId),
                              sizeof(abi::ResolveAddress), sizeof(abi::Connect),
                              sizeof(abi::Reject),         sizeof(abi::ReregisterRegion),
                              sizeof(abi::LocateOnDemand), sizeof(abi::Resize),
                              sizeof(abi::CreateCq),       sizeof(abi::Report)};
  constexpr auto kTypes = static_cast<unsigned>(abi::RequestType::kLeaveGroup) + 2;
  std::mt19937 random{GENERATE(1U, 2U)};
  int served = 0;
  for (int round = 0; round < 20000; ++round) {
    const abi::RequestHeader header{.type = static_cast<abi::RequestType>(random() % kTypes)};
    if (header.type == abi::RequestType::kCloseDevice) continue;
    std::vector<std::uint32_t> body(kSizes.at(random() % kSizes.size()) / 4);
    for (std::uint32_t& word : body)
      word = static_cast<std::uint32_t>(random() % 8 == 0 ? random() : random() % 8);
    served += client.exchange(os::bytes_of(header), std::as_bytes(std::span{body})).first == 0 ? 1 : 0;
  }
  CHECK(served > 100);
  bystanders.deliver();
}

TEST_CASE("A client cannot reach another's rdma_cm ids") {
  RawClient owner;
  RawClient other;
  std::array<os::UniqueFd, 2> sockets;
  const abi::CmChannel channel =
      owner.control.call(abi::OpenCmChannel{}, {}, std::span{sockets}.first(1)).channel;
  const abi::CmChannel others =
      other.control.call(abi::OpenCmChannel{}, {}, std::span{sockets}.last(1)).channel;
  const abi::CmId id = owner.control.call(abi::CreateCmId{channel, abi::PortSpace::kTcp}).id;
  const auto is_unknown = has_text("no such id");
  CHECK_THROWS_WITH(other.control.call(abi::Listen{id}), is_unknown);
  CHECK_THROWS_WITH(other.control.call(abi::MigrateCmId{id, others}), is_unknown);
  CHECK_THROWS_WITH(other.control.call(abi::DestroyCmId{id}), is_unknown);
  CHECK_NOTHROW(owner.control.call(abi::DestroyCmId{id}));
}

TEST_CASE("A client that never reads its replies is disconnected") {
  const Pair bystanders;
  const RawClient client;
  while (os::send_message(client.control.socket(), os::bytes_of(abi::RequestHeader{}))) {
  }
  CHECK((errno == EPIPE || errno == ECONNRESET));
  bystanders.deliver();
}

}  // namespace
}  // namespace rocemu::test
