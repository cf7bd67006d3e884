// Small messages from and to the same buffers over and over, which the library then copies by itself.
#include <csignal>

#include "tests/client/verbs/fixture.hpp"
#include "tests/client/verbs/pages.hpp"

namespace rocemu::test {
namespace {

/// More than it takes for both ends to begin.
constexpr std::uint64_t kRounds = 100;

struct Exchange {
  /// `b` has taken the send, and has not polled its completion.
  void send(std::uint64_t round, std::size_t size) {
    fill_pattern(pair.a.bytes(0, size), round);
    REQUIRE(pair.b.post_receive(round, {pair.b.at(8, 64)}) == 0);
    REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {pair.a.at(0, size)}) == 0);
    pair.a.expect(1);
  }
  void warm_up(std::size_t size = 8) {
    for (std::uint64_t round = 0; round < kRounds; ++round) {
      send(round, size);
      REQUIRE(pair.b.expect(round).byte_len == size);
      REQUIRE(has_pattern(pair.b.bytes(8, size), round));
    }
  }

  Pair pair{{.memory_size = 1024, .access = IBV_ACCESS_LOCAL_WRITE}};
};

TEST_CASE("Each small message arrives whole, and touches nothing beside it") {
  const std::size_t size = GENERATE(1U, 8U, 16U, 17U, 48U, 49U);
  Exchange exchange;
  exchange.warm_up(size);
  CHECK((is_zero(exchange.pair.b.bytes(0, 8)) && is_zero(exchange.pair.b.bytes(8 + size, 100))));
}

TEST_CASE("A small message is in memory once its region is given up, and is not written again") {
  Exchange exchange;
  exchange.warm_up();
  End& b = exchange.pair.b;
  exchange.send(kRounds, 8);
  b.mr.reset();
  CHECK(has_pattern(b.bytes(8, 8), kRounds));
  b.word(8) = 0;
  b.expect(kRounds);
  CHECK((b.cq_is_empty() && b.word(8) == 0));
}

TEST_CASE("A small message that is never polled is not written as its QP goes, when its buffer may be gone") {
  Exchange exchange;
  exchange.warm_up();
  End& b = exchange.pair.b;
  exchange.send(kRounds, 8);
  b.word(8) = 0;
  b.qp.reset();
  b.mr.reset();
  CHECK((b.cq_is_empty() && b.word(8) == 0));
}

/// Holds a thread at the moment when its verb has had the daemon's reply, which is when it takes signals
/// again.
class PauseAfterReply {
 public:
  template <typename Verb>
  explicit PauseAfterReply(Verb verb) : previous_{std::signal(SIGUSR1, pause_thread)} {
    const pid_t daemon = daemon_pid();
    kill(daemon, SIGSTOP);
    wait_until([&] { return scheduling_state(daemon) == 'T'; });
    thread_ = std::jthread{[this, verb] {
      id_ = gettid();
      verb();
    }};
    wait_until([&] { return id_ != 0 && scheduling_state(id_) == 'S'; });
    pthread_kill(thread_.native_handle(), SIGUSR1);
    kill(daemon, SIGCONT);
    wait_until([] { return is_paused.load(); });
  }
  PauseAfterReply(const PauseAfterReply&) = delete;
  PauseAfterReply& operator=(const PauseAfterReply&) = delete;
  ~PauseAfterReply() {
    is_paused = false;
    thread_.join();
    std::ignore = std::signal(SIGUSR1, previous_);
  }

 private:
  static void pause_thread(int /*signal*/) {
    for (is_paused = true; is_paused;) poll(nullptr, 0, 1);
  }

  static inline std::atomic<bool> is_paused = false;
  sighandler_t previous_;
  std::atomic<pid_t> id_ = 0;
  std::jthread thread_;
};

TEST_CASE("Deregistering does not read the ring of a CQ that another thread is destroying") {
  Exchange exchange;
  End& b = exchange.pair.b;
  const auto create_cq = [&] {
    return own(ibv_create_cq(b.context.get(), 16, nullptr, nullptr, 0), "ibv_create_cq");
  };
  b.qp.reset();
  b.cq = create_cq();
  ibv_qp_init_attr init = b.qp_init();
  b.qp = own(ibv_create_qp(b.pd.get(), &init), "ibv_create_qp");
  exchange.pair.reconnect();
  exchange.warm_up();
  b.qp.reset();
  b.word(8) = 0;

  const PauseAfterReply destroying{[&] { b.cq.reset(); }};
  // This takes the ring over, with a fresh header above the old completions and their payloads.
  const auto successor = create_cq();
  b.mr.reset();
  CHECK(b.word(8) == 0);
}

TEST_CASE("A small send from memory that was deregistered and unmapped fails with a completion") {
  const Pair pair;
  std::optional<Pages> pages{std::in_place, PROT_READ | PROT_WRITE};
  auto mr = register_memory(pair.a.pd.get(), pages->bytes());
  const ibv_sge source{start_of(pages->bytes()), 8, mr->lkey};
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE), {source}) == 0);
    pair.a.expect(1);
  }
  mr.reset();
  pages.reset();
  REQUIRE(pair.a.post(pair.request(IBV_WR_RDMA_WRITE), {source}) == 0);
  pair.a.expect(1, IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("Once a peer can reach the memory, a small message is there before its completion is polled") {
  Exchange exchange;
  exchange.warm_up();
  Pair& pair = exchange.pair;
  const auto exposed = register_memory(pair.b.pd.get(), pair.b.memory);
  exchange.send(kRounds, 8);
  pair.a.word(0) = 0;
  pair.transfer(IBV_WR_RDMA_READ, pair.b.address(8), exposed->rkey, 8);
  CHECK(has_pattern(pair.a.bytes(0, 8), kRounds));
}

TEST_CASE("The keys of a small message are checked every time") {
  Exchange exchange;
  exchange.warm_up();
  Pair& pair = exchange.pair;
  const ibv_sge source = pair.a.at(0, 8);
  REQUIRE(pair.b.post_receive(2, {pair.b.at(8, 64)}) == 0);
  const bool is_sender = GENERATE(true, false);
  (is_sender ? pair.a : pair.b).mr.reset();
  pair.a.word(0) = 0;
  REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {source}) == 0);
  pair.a.expect(1, is_sender ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_OP_ERR);
  CHECK(has_pattern(pair.b.bytes(8, 8), kRounds - 1));
}

TEST_CASE("A fenced send still waits for the read that fills its buffer") {
  Exchange exchange;
  exchange.warm_up();
  Pair& pair = exchange.pair;
  const auto exposed = register_memory(pair.b.pd.get(), pair.b.memory);
  pair.b.word(512) = 77;
  REQUIRE(pair.b.post_receive(2, {pair.b.at(8, 64)}) == 0);
  ibv_sge word = pair.a.at(0, 8);
  ibv_send_wr send{
      .wr_id = 3, .sg_list = &word, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_FENCE};
  ibv_send_wr read{.next = &send, .opcode = IBV_WR_RDMA_READ};
  read.wr.rdma = {pair.b.address(512), exposed->rkey};
  REQUIRE(pair.a.post(read, {word}) == 0);
  pair.b.expect(2);
  CHECK(pair.b.word(8) == 77);
}

TEST_CASE("A region whose addresses are not real ones is never read by the library") {
  Exchange exchange;
  Pair& pair = exchange.pair;
  const auto mr = own(ibv_reg_mr_iova(pair.a.pd.get(), pair.a.memory.data(), 64, 4096, 0), "ibv_reg_mr_iova");
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    pair.a.word(0) = round;
    REQUIRE(pair.b.post_receive(2, {pair.b.at(8, 8)}) == 0);
    REQUIRE(pair.a.post(pair.request(IBV_WR_SEND), {{4096, 8, mr->lkey}}) == 0);
    pair.a.expect(1);
    pair.b.expect(2);
    REQUIRE(pair.b.word(8) == round);
  }
}

}  // namespace

}  // namespace rocemu::test
