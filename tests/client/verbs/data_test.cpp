// Every operation, byte for byte.
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "tests/client/verbs/fixture.hpp"

namespace rocemu::test {
namespace {

constexpr std::size_t kSeveralMebibytes = (std::size_t{3} << 20U) + 5;
/// Unaligned, with guard bytes on both sides.
constexpr std::size_t kOffset = 45;
constexpr std::uint32_t kImmediate = 0xA1B2'C3D4;

/// Moves one message, and checks its bytes, the bytes around them and both completions.
void check_transfer(Pair& pair, ibv_wr_opcode opcode, std::size_t size) {
  const bool is_read = opcode == IBV_WR_RDMA_READ;
  const bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  const bool has_immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  const std::size_t header = pair.a.settings.type == IBV_QPT_UD ? kGrhSize : 0;
  End& source = is_read ? pair.b : pair.a;
  End& target = is_read ? pair.a : pair.b;
  CAPTURE(opcode, size);
  fill_pattern(source.bytes(kOffset, size + 1), size + opcode);
  std::memset(target.memory.data(), 0, size + (2 * kOffset));

  ibv_send_wr request = pair.request(opcode, kOffset);
  request.imm_data = kImmediate;
  if (is_send || has_immediate)
    REQUIRE(pair.b.post_receive(2, {pair.b.at(kOffset - header, header + size + 1)}) == 0);
  REQUIRE(pair.a.post(request, {pair.a.at(kOffset, size)}) == 0);
  const ibv_wc sent = pair.a.expect(1);
  CHECK(sent.opcode == (is_read   ? IBV_WC_RDMA_READ
                        : is_send ? IBV_WC_SEND
                                  : IBV_WC_RDMA_WRITE));  // NOLINT(*-nested-*)
  CHECK(sent.qp_num == pair.a.qp->qp_num);

  if (is_send || has_immediate) {
    const ibv_wc received = pair.b.expect(2);
    CHECK(received.opcode == (is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM));
    CHECK(received.byte_len == header + size);
    CHECK(((received.wc_flags & IBV_WC_WITH_IMM) != 0) == has_immediate);
    CHECK((!has_immediate || received.imm_data == kImmediate));
  } else if (pair.a.settings.type == IBV_QPT_UC) {
    // Only a later message shows that an unacknowledged write has arrived.
    pair.deliver();
  }
  CHECK(has_pattern(target.bytes(kOffset, size), size + opcode));
  CHECK(is_zero(target.bytes(0, kOffset - header)));
  CHECK(is_zero(target.bytes(kOffset + size, kOffset)));
}

TEST_CASE("Connected transports move every size at every MTU") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_XRC_SEND);
  const ibv_mtu code = GENERATE(IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096);
  const std::size_t mtu = 128U << code;
  CAPTURE(type, mtu);
  Pair pair{
      {.type = type, .link = {.mtu = code, .first_psn = 0xFF'FFF0}, .memory_size = kSeveralMebibytes + 100}};
  for (const ibv_wr_opcode opcode :
       {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ}) {
    if (opcode == IBV_WR_RDMA_READ && type == IBV_QPT_UC) continue;
    for (const std::size_t size :
         {std::size_t{0}, std::size_t{1}, mtu - 1, mtu, mtu + 1, kSeveralMebibytes}) {
      check_transfer(pair, opcode, size);
    }
  }
}

TEST_CASE("UD moves every size up to the port's MTU, and refuses more", "[port-mtu]") {
  const ibv_wr_opcode opcode = GENERATE(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM);
  const bool far_too_large = GENERATE(false, true);
  Pair pair{{.type = IBV_QPT_UD, .memory_size = kSeveralMebibytes}};
  const std::size_t mtu = 128U << query_port(pair.a.context.get()).active_mtu;
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, mtu - 1, mtu})
    check_transfer(pair, opcode, size);

  REQUIRE(pair.a.post(pair.request(opcode), {pair.a.at(0, far_too_large ? kSeveralMebibytes : mtu + 1)}) ==
          0);
  pair.a.expect(1, IBV_WC_LOC_LEN_ERR);
}

// Small enough to be captured and decoded.
TEST_CASE("Every opcode is used", "[every-opcode]") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
  Pair pair{{.type = type}};
  for (int code = 0; code <= IBV_WR_ATOMIC_FETCH_AND_ADD; ++code) {
    const auto opcode = static_cast<ibv_wr_opcode>(code);
    if (!abi::supports(static_cast<abi::QpType>(type), static_cast<abi::SendOpcode>(code))) continue;
    if (opcode > IBV_WR_RDMA_READ) {
      REQUIRE(pair.a.post(pair.request(opcode), {pair.a.at(0, 8)}) == 0);
      pair.a.expect(1);
    } else {
      for (const std::size_t size : {100U, type == IBV_QPT_UD ? 200U : 2500U})
        check_transfer(pair, opcode, size);
    }
  }
}

TEST_CASE("The largest message is 2 GiB", "[.largest]") {
  constexpr std::size_t kLargest = std::size_t{1} << 31U;
  if (static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) < 4 * kLargest) {
    skip("it needs a machine with 8 GiB of memory");
    return;
  }
  // At this MTU the message takes half of all PSNs.
  Pair pair{{.link = {.mtu = IBV_MTU_256}, .memory_size = kLargest + 100}};
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ})
    check_transfer(pair, opcode, kLargest);
  REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE), {pair.a.at(0, kLargest + 1)}) == 0);
  pair.a.expect(1, IBV_WC_LOC_LEN_ERR);
}

TEST_CASE("Atomics return the old value and store the new, at every MTU") {
  Pair pair{{.link = {.mtu = GENERATE(IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096)}}};
  const auto word_of = [](const End& end) {
    std::uint64_t word = 0;
    std::memcpy(&word, &end.memory[8], sizeof word);
    return word;
  };
  const auto apply = [&](ibv_wr_opcode opcode, std::uint64_t compare_or_add, std::uint64_t swap = 0) {
    ibv_send_wr request = pair.request(opcode, 8);
    request.wr.atomic.compare_add = compare_or_add;
    request.wr.atomic.swap = swap;
    REQUIRE(pair.a.post(request, {pair.a.at(8, 8)}) == 0);
    CHECK(pair.a.expect(1).byte_len == 8);
    return std::pair{word_of(pair.a), word_of(pair.b)};
  };
  constexpr std::uint64_t kWord = 0xF102'0304'0506'07FF;
  CHECK(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 0, kWord) == std::pair{0UL, kWord});
  CHECK(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 0, 7) == std::pair{kWord, kWord});
  CHECK(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 1) == std::pair{kWord, kWord + 1});
  CHECK(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, -kWord) == std::pair{kWord + 1, 1UL});
  CHECK(is_zero(pair.b.bytes(0, 8)));
  CHECK(is_zero(pair.b.bytes(16, 8)));
}

TEST_CASE("Data moves over IPv6, over GID 1, and between two QPs of one device") {
  const ibv_qp_type type = GENERATE(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
  Pair pair{{.type = type,
             .link = {.gid_index = GENERATE(as<std::uint8_t>{}, 1, 2)},
             .second_device = GENERATE(0U, 1U)}};
  check_transfer(pair, IBV_WR_SEND, type == IBV_QPT_UD ? 200 : 20'000);
}

TEST_CASE("SGEs are gathered and scattered in order, also inline") {
  const bool is_inline = GENERATE(false, true);
  Pair pair{{.link = {.mtu = IBV_MTU_256}}};
  std::vector<std::byte> message(600);
  fill_pattern(message, 1);
  std::memcpy(&pair.a.memory[5000], message.data(), 255);
  std::memcpy(&pair.a.memory[100], &message[255], 345);
  std::vector<ibv_sge> sges{pair.a.at(5000, 255), {.addr = 1, .length = 0, .lkey = 0}, pair.a.at(100, 345)};

  ibv_send_wr request = pair.request(IBV_WR_SEND);
  if (is_inline) {
    request.send_flags |= IBV_SEND_INLINE;
    for (ibv_sge& sge : sges) sge.lkey = 0;
  }
  REQUIRE(pair.a.post(request, sges) == 0);
  // With no receive posted yet, the send is repeated after its source has changed.
  if (is_inline) std::ranges::fill(pair.a.memory, std::byte{});
  REQUIRE(pair.b.post_receive(2, {pair.b.at(9000, 1), pair.b.at(10, 513), pair.b.at(2000, 500)}) == 0);
  CHECK(pair.b.expect(2).byte_len == 600);
  CHECK(pair.b.memory[9000] == message[0]);
  CHECK(std::memcmp(&pair.b.memory[10], &message[1], 513) == 0);
  CHECK(std::memcmp(&pair.b.memory[2000], &message[514], 86) == 0);
  CHECK(is_zero(pair.b.bytes(2086, 414)));
}

TEST_CASE("A program that polls on the last byte of a write sees the whole write") {
  constexpr std::size_t kSize = 20'001;
  Pair pair;
  for (unsigned round = 1; round < 250; ++round) {
    const auto mark = static_cast<std::byte>(round);
    std::memset(pair.a.memory.data(), static_cast<int>(round), kSize);
    REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE), {pair.a.at(0, kSize)}) == 0);
    while (std::atomic_ref{pair.b.memory[kSize - 1]}.load() != mark) std::this_thread::yield();
    REQUIRE(std::memcmp(pair.b.memory.data(), pair.a.memory.data(), kSize) == 0);
    pair.a.expect(1);
  }
}

TEST_CASE("A datagram can be answered through the address handle of its completion") {
  Pair pair{{.type = IBV_QPT_UD, .link = {.gid_index = GENERATE(as<std::uint8_t>{}, 0, 2)}}};
  REQUIRE(pair.b.post_receive(2, {pair.b.at(0, 64)}) == 0);
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND)) == 0);
  pair.a.expect(1);
  ibv_wc arrival = pair.b.expect(2);
  CHECK((arrival.wc_flags & IBV_WC_GRH) != 0);

  auto way_back = own(ibv_create_ah_from_wc(pair.b.pd.get(), &arrival,
                                            reinterpret_cast<ibv_grh*>(pair.b.memory.data()), kPort),
                      "ibv_create_ah_from_wc");
  ibv_send_wr answer{.opcode = IBV_WR_SEND};
  answer.wr.ud = {
      .ah = way_back.get(), .remote_qpn = arrival.src_qp, .remote_qkey = pair.a.settings.link.qkey};
  REQUIRE(pair.a.post_receive(3, {pair.a.at(0, 64)}) == 0);
  REQUIRE(pair.b.post(answer) == 0);
  way_back.reset();
  CHECK(pair.a.expect(3).src_qp == pair.b.qp->qp_num);
}

TEST_CASE("Threads can post to one QP and poll one CQ, while others create and destroy") {
  constexpr int kThreads = 4;
  constexpr int kEach = 2000;
  Pair pair;
  ibv_send_wr add = pair.request(IBV_WR_ATOMIC_FETCH_AND_ADD);
  add.wr.atomic.compare_add = 1;
  std::vector<std::atomic<int>> seen(std::size_t{kThreads} * kEach);
  std::atomic<std::size_t> completed = 0;

  const auto work = [&](std::uint64_t next, std::uint64_t end) {
    while (completed < seen.size()) {
      ibv_send_wr mine = add;
      mine.wr_id = next;
      if (next < end && pair.a.post(mine, {pair.a.at(0, 8)}) == 0) ++next;
      if (next != mine.wr_id && next % 100 == 0) {
        ibv_qp_init_attr init = pair.a.qp_init();
        errno_of(ibv_create_qp(pair.a.pd.get(), &init));
      }
      ibv_wc completion{};
      if (ibv_poll_cq(pair.a.cq.get(), 1, &completion) != 1) continue;
      if (completion.status == IBV_WC_SUCCESS) ++seen.at(completion.wr_id);
      ++completed;
    }
  };
  {
    std::vector<std::jthread> threads(kThreads);
    for (std::uint64_t i = 0; i < kThreads; ++i) threads[i] = std::jthread{work, i * kEach, (i + 1) * kEach};
  }
  CHECK(std::ranges::all_of(seen, [](const std::atomic<int>& count) { return count == 1; }));
  CHECK(*reinterpret_cast<const std::uint64_t*>(pair.b.memory.data()) == seen.size());
}

}  // namespace
}  // namespace rocemu::test
