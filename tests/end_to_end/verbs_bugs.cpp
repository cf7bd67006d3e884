// verbs_bugs CASE bug|fixed
// Each case is a small verbs program with one mistake, and with "fixed" it is the same program corrected.
// Most of the mistakes pass on hardware. The lawful cases look like a mistake, and are none.
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <valgrind/memcheck.h>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>

#include "tools/common/registered_memory.hpp"

namespace {

using namespace rocemu::clients;

constexpr std::uint32_t kDepth = 8;
constexpr std::size_t kPage = 4096;
constexpr std::size_t kSize = 4 * kPage;

void require(bool is_met, const char* what) {
  if (!is_met) throw std::runtime_error{what};
}

struct Host {
  explicit Host(std::size_t device) : context{open_device(device)} {}

  Owned<ibv_cq> make_cq(int depth, ibv_comp_channel* channel = nullptr) const {
    return own(ibv_create_cq(context.get(), depth, nullptr, channel, 0), "ibv_create_cq");
  }

  Owned<ibv_qp> make_qp(ibv_cq* on, ibv_qp_cap capacity = {kDepth, kDepth, 1, 1}) const {
    ibv_qp_init_attr shape{.send_cq = on, .recv_cq = on, .cap = capacity, .qp_type = IBV_QPT_RC};
    return own(ibv_create_qp(pd.get(), &shape), "ibv_create_qp");
  }

  ibv_wc await(ibv_wc_status status = IBV_WC_SUCCESS) const {
    const ibv_wc completion = await_completions(cq.get(), 1).front();
    require(completion.status == status, ibv_wc_status_str(completion.status));
    return completion;
  }

  Owned<ibv_context> context;
  Owned<ibv_pd> pd = own(ibv_alloc_pd(context.get()), "ibv_alloc_pd");
  RegisteredMemory memory{pd.get(), kSize, kAllAccess};
  Owned<ibv_comp_channel> events = own(ibv_create_comp_channel(context.get()), "ibv_create_comp_channel");
  Owned<ibv_cq> cq = make_cq(2 * kDepth, events.get());
  Owned<ibv_qp> qp = make_qp(cq.get());
};

void connect_qps(ibv_qp* one, ibv_qp* other) {
  connect(one, address_of(other, {}), {});
  connect(other, address_of(one, {}), {});
}

struct Connection {
  Connection() { connect_qps(local.qp.get(), peer.qp.get()); }

  Host local{0};
  Host peer{1};
};

ibv_sge whole(const ibv_mr* mr) {
  return {reinterpret_cast<std::uintptr_t>(mr->addr), static_cast<std::uint32_t>(mr->length), mr->lkey};
}

[[gnu::noinline]] int try_post(ibv_qp* qp, ibv_wr_opcode opcode, ibv_sge sge, const ibv_mr* target,
                               unsigned flags = IBV_SEND_SIGNALED) {
  ibv_send_wr request{.wr_id = 7, .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags};
  if (target != nullptr) request.wr.rdma = {reinterpret_cast<std::uintptr_t>(target->addr), target->rkey};
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(qp, &request, &refused);
}

void post(const Host& from, ibv_wr_opcode opcode, ibv_sge sge, const ibv_mr* target = nullptr,
          unsigned flags = IBV_SEND_SIGNALED) {
  check(try_post(from.qp.get(), opcode, sge, target, flags), "ibv_post_send");
}

void post_receive(const Host& at, ibv_sge sge) {
  ibv_recv_wr request{.wr_id = 9, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(at.qp.get(), &request, &refused), "ibv_post_recv");
}

std::span<std::byte> map_pages(void* at = nullptr, std::size_t size = kSize, int file = -1) {
  const int flags = (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (at != nullptr ? MAP_FIXED : 0);
  void* const start = mmap(at, size, PROT_READ | PROT_WRITE, flags, file, 0);
  require(start != MAP_FAILED, "mmap");
  return {static_cast<std::byte*>(start), size};
}

void reuse_send_buffer(bool is_buggy) {
  Connection link;
  // The mistake comes only after many sends that are right, from the same place.
  for (int round = 0; round <= 200; ++round) {
    post_receive(link.peer, whole(link.peer.memory.mr()));
    post(link.local, IBV_WR_SEND, whole(link.local.memory.mr()));
    if (is_buggy && round >= 190)
      link.local.memory.bytes()[5000] = std::byte{0xAB} ^ static_cast<std::byte>(round % 2);
    link.local.await();
    link.peer.await();
  }
}

void reuse_write_buffer_after_draining(bool is_buggy) {
  Connection link;
  post(link.local, IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()), link.peer.memory.mr());
  ibv_wc completion{};
  const bool is_done = ibv_poll_cq(link.local.cq.get(), 1, &completion) == 1;
  if (!is_buggy && !is_done) link.local.await();
  link.local.memory.bytes().back() = std::byte{1};
  if (is_buggy && !is_done) link.local.await();
}

/// The window of sends is off by one: the first completion is taken to free the second buffer.
void reuse_next_in_window(bool is_buggy) {
  Connection link;
  const std::span<std::byte> bytes = link.local.memory.bytes();
  for (const std::size_t offset : {std::size_t{0}, kPage})
    post(link.local, IBV_WR_RDMA_WRITE, link.local.memory.sge(bytes.subspan(offset, kPage)),
         link.peer.memory.mr());
  link.local.await();
  bytes[is_buggy ? kPage : 0] = std::byte{2};
  link.local.await();
}

/// The peer answers over a pipe, which no verb can see.
void reuse_after_reply(bool /*is_buggy*/) {
  Connection link;
  std::array<int, 2> replies{};
  require(pipe(replies.data()) == 0, "pipe");
  constexpr int kRounds = 20;
  post_receive(link.peer, whole(link.peer.memory.mr()));
  const std::jthread peer{[&] {
    for (int round = 0; round < kRounds; ++round) {
      link.peer.await();
      post_receive(link.peer, whole(link.peer.memory.mr()));
      require(write(replies[1], "", 1) == 1, "write");
    }
  }};
  for (int round = 0; round < kRounds; ++round) {
    const bool is_signalled = round % 4 == 3;
    post(link.local, IBV_WR_SEND, whole(link.local.memory.mr()), nullptr,
         is_signalled ? unsigned{IBV_SEND_SIGNALED} : 0U);
    char reply = 0;
    require(read(replies[0], &reply, 1) == 1, "read");
    fill_pattern(link.local.memory.bytes(), static_cast<std::uint64_t>(round));
    if (is_signalled) link.local.await();
  }
}

void forward_what_a_read_brings(bool is_buggy) {
  Connection link;
  fill_pattern(link.peer.memory.bytes(), 1);
  const RegisteredMemory target{link.peer.pd.get(), kSize, kAllAccess};
  post(link.local, IBV_WR_RDMA_READ, whole(link.local.memory.mr()), link.peer.memory.mr(), 0);
  post(link.local, IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()), target.mr(),
       IBV_SEND_SIGNALED | (is_buggy ? 0U : unsigned{IBV_SEND_FENCE}));
  link.local.await();
}

/// A registration cache that misses `replace`, and so goes on with the old MR.
template <typename Replace>
void send_through_cache(bool is_buggy, std::span<std::byte> memory, Replace replace) {
  const Connection link;
  Owned<ibv_mr> cached = register_memory(link.local.pd.get(), memory);
  const auto write_some = [&] {
    post(link.local, IBV_WR_RDMA_WRITE, {whole(cached.get()).addr, kSize, cached->lkey},
         link.peer.memory.mr());
    link.local.await();
  };
  write_some();
  replace();
  const Owned<ibv_mr> fresh = register_memory(link.local.pd.get(), memory.first(1));
  if (!is_buggy) cached = register_memory(link.local.pd.get(), memory);
  write_some();
}

void remap(bool is_buggy) {
  const std::span<std::byte> memory = map_pages();
  send_through_cache(is_buggy, memory, [&] { map_pages(memory.data()); });
}

void remap_one_page(bool is_buggy) {
  const std::span<std::byte> memory = map_pages();
  send_through_cache(is_buggy, memory, [&] { map_pages(&memory[2 * kPage], kPage); });
}

void remap_and_lock(bool is_buggy) {
  const std::span<std::byte> memory = map_pages();
  send_through_cache(is_buggy, memory,
                     [&] { require(mlock(map_pages(memory.data()).data(), kSize) == 0, "mlock"); });
}

void discard_pages(bool is_buggy) {
  const std::span<std::byte> memory = map_pages();
  send_through_cache(is_buggy, memory, [&] {
    memory[0] = std::byte{1};
    require(madvise(memory.data(), memory.size(), MADV_DONTNEED) == 0 && memory[0] == std::byte{0},
            "madvise");
  });
}

/// The C library maps a block of this size by itself, and unmaps it with no call that a hook could see.
void free_and_allocate(bool is_buggy) {
  constexpr std::size_t kLarge = std::size_t{1} << 20U;
  const std::span<std::byte> memory{static_cast<std::byte*>(std::malloc(kLarge)), kLarge};
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(memory.data()) & ~(kPage - 1);
  send_through_cache(is_buggy, memory, [&] {
    std::free(memory.data());
    map_pages(std::bit_cast<void*>(page), kLarge + kPage);
  });
}

void keep_the_same_pages(bool /*is_buggy*/) {
  const int file = memfd_create("pages", 0);
  require(ftruncate(file, kSize) == 0, "ftruncate");
  const std::span<std::byte> memory = map_pages(nullptr, kSize, file);
  send_through_cache(true, memory, [&] {
    require(madvise(memory.data(), kSize, MADV_DONTNEED) == 0 && munlock(memory.data(), kSize) == 0,
            "madvise");
    map_pages(memory.data(), kSize, file);
  });
  const std::span<std::byte> own_pages = map_pages();
  send_through_cache(true, own_pages, [&] {
    require(munlockall() == 0 && madvise(own_pages.data(), kSize, MADV_FREE) == 0, "madvise");
  });
}

void receive_into_replaced_pages(bool is_buggy) {
  const Connection link;
  const std::span<std::byte> memory = map_pages();
  const Owned<ibv_mr> mr = register_memory(link.peer.pd.get(), memory, IBV_ACCESS_LOCAL_WRITE);
  post_receive(link.peer, whole(mr.get()));
  if (is_buggy) map_pages(memory.data());
  post(link.local, IBV_WR_SEND, whole(link.local.memory.mr()));
  link.peer.await();
  link.local.await();
  map_pages(memory.data());
}

void write_to_replaced_pages(bool is_buggy) {
  const Connection link;
  const std::span<std::byte> memory = map_pages();
  const Owned<ibv_mr> mr = register_memory(link.peer.pd.get(), memory);
  if (is_buggy) map_pages(memory.data());
  post(link.local, IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()), mr.get());
  link.local.await();
  map_pages(memory.data());
}

void deregister_under_send(bool is_buggy) {
  const Connection link;
  std::vector<std::byte> bytes(kSize);
  Owned<ibv_mr> mr = register_memory(link.local.pd.get(), bytes);
  post(link.local, IBV_WR_RDMA_WRITE, whole(mr.get()), link.peer.memory.mr());
  if (is_buggy) mr.reset();
  await_completions(link.local.cq.get(), 1);
}

void deregister_under_receive(bool is_buggy) {
  const Connection link;
  std::vector<std::byte> bytes(kSize);
  Owned<ibv_mr> mr = register_memory(link.local.pd.get(), bytes);
  post_receive(link.local, whole(mr.get()));
  mr.reset();
  if (!is_buggy) return;
  post(link.local, IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()), link.peer.memory.mr());
  link.local.await();
}

void post_to_destroyed_qp(bool is_buggy) {
  Connection link;
  ibv_qp* const qp = link.local.qp.get();
  if (is_buggy) link.local.qp.reset();
  const Owned<ibv_qp> successor = link.local.make_qp(link.local.cq.get(), {});
  if (try_post(qp, IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()), link.peer.memory.mr()) == 0)
    link.local.await();
}

void destroy_cq_twice(bool is_buggy) {
  const Host host{0};
  ibv_cq* const cq = host.make_cq(1).release();
  check(ibv_destroy_cq(cq), "ibv_destroy_cq");
  const Owned<ibv_cq> successor = host.make_cq(1);
  if (is_buggy) ibv_destroy_cq(cq);
}

void post_deregistered_lkey(bool is_buggy) {
  const Connection link;
  std::vector<std::byte> bytes(kSize);
  Owned<ibv_mr> mr = register_memory(link.local.pd.get(), bytes);
  const ibv_sge sge = whole(mr.get());
  if (is_buggy) mr.reset();
  post(link.local, IBV_WR_RDMA_WRITE, sge, link.peer.memory.mr());
  await_completions(link.local.cq.get(), 1);
}

void use_closed_device(bool is_buggy) {
  Owned<ibv_context> context = open_device(0);
  ibv_context* const kept = context.get();
  if (is_buggy) context.reset();
  const Owned<ibv_pd> pd{ibv_alloc_pd(kept)};
}

ibv_cq* take_event(Connection& link) {
  check(ibv_req_notify_cq(link.local.cq.get(), 0), "ibv_req_notify_cq");
  post(link.local, IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()), link.peer.memory.mr());
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  require(ibv_get_cq_event(link.local.events.get(), &cq, &context) == 0, "ibv_get_cq_event");
  return cq;
}

void forget_to_acknowledge(bool is_buggy) {
  Connection link;
  ibv_cq* const cq = take_event(link);
  if (!is_buggy) ibv_ack_cq_events(cq, 1);
}

void acknowledge_on_another_thread(bool /*is_buggy*/) {
  Connection link;
  std::atomic<bool> is_destroying = false;
  const std::jthread late{[&, cq = take_event(link)] {
    is_destroying.wait(false);
    // This only makes it likely that the other thread has to wait.
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
    ibv_ack_cq_events(cq, 1);
  }};
  link.local.qp.reset();
  is_destroying = true;
  is_destroying.notify_one();
  link.local.cq.reset();
}

void signal_nothing(bool is_buggy) {
  const Connection link;
  for (std::uint32_t count = 1; count <= 3 * kDepth; ++count) {
    const bool is_signalled = !is_buggy && count % kDepth == 0;
    try_post(link.local.qp.get(), IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()), link.peer.memory.mr(),
             is_signalled ? unsigned{IBV_SEND_SIGNALED} : 0U);
    if (!is_signalled) continue;
    // A queue that is full is no mistake if a completion will empty it.
    require(try_post(link.local.qp.get(), IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()),
                     link.peer.memory.mr()) == ENOMEM,
            "room");
    link.local.await();
  }
}

void overfill_with_a_batch(bool /*is_buggy*/) {
  Host local{0};
  const Host peer{1};
  local.qp.reset();
  ibv_qp_init_attr_ex shape{.send_cq = local.cq.get(),
                            .recv_cq = local.cq.get(),
                            .cap = {kDepth, 1, 1, 1},
                            .qp_type = IBV_QPT_RC,
                            .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                            .pd = local.pd.get(),
                            .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
  const Owned<ibv_qp> qp = own(ibv_create_qp_ex(local.context.get(), &shape), "ibv_create_qp_ex");
  connect_qps(qp.get(), peer.qp.get());
  const auto post_batch = [batch = ibv_qp_to_qp_ex(qp.get())](std::uint32_t count) {
    ibv_wr_start(batch);
    for (; count > 0; --count) {
      ibv_wr_rdma_write(batch, 0, 0);
      ibv_wr_set_sge_list(batch, 0, nullptr);
    }
    return ibv_wr_complete(batch);
  };
  require(post_batch(kDepth / 2) == 0 && post_batch((kDepth / 2) + 1) == ENOMEM, "room");
}

void call_verbs_in_a_signal_handler(bool /*is_buggy*/) {
  const Connection link;
  static ibv_context* context = nullptr;
  static std::atomic<int> calls = 0;
  context = link.local.context.get();
  std::ignore = std::signal(SIGUSR1, [](int /*signal*/) {
    ibv_port_attr port{};
    calls += ibv_query_port(context, 1, &port) == 0 ? 1 : 0;
    calls.notify_one();
  });
  constexpr int kCalls = 100;
  const std::jthread interrupter{[poster = pthread_self()] {
    for (int count = 0; count < kCalls; ++count) {
      pthread_kill(poster, SIGUSR1);
      calls.wait(count);
    }
  }};
  while (calls < kCalls) {
    post(link.local, IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()), link.peer.memory.mr());
    link.local.await();
  }
}

void reuse_with_no_descriptor_left(bool /*is_buggy*/) {
  Connection link;
  const rlimit none{};
  require(setrlimit(RLIMIT_NOFILE, &none) == 0, "setrlimit");
  post(link.local, IBV_WR_RDMA_WRITE, whole(link.local.memory.mr()), link.peer.memory.mr());
  link.local.memory.bytes()[0] = std::byte{1};
  link.local.await();
}

void share_small_cq(bool is_buggy) {
  const Host host{0};
  const Owned<ibv_cq> cq = host.make_cq(is_buggy ? 31 : 32);
  const Owned<ibv_qp> first = host.make_qp(cq.get());
  const Owned<ibv_qp> second = host.make_qp(cq.get());
}

void overlap_receives(bool is_buggy) {
  Connection link;
  const std::span<std::byte> bytes = link.local.memory.bytes();
  post_receive(link.local, link.local.memory.sge(bytes.subspan(100, 100)));
  post_receive(link.local, link.local.memory.sge(bytes.first(is_buggy ? 101 : 100)));
}

void leak_pds(bool is_buggy) {
  const Host host{0};
  for (int count = 0; count < 3; ++count) {
    ibv_pd* const pd = ibv_alloc_pd(host.context.get());
    if (!is_buggy) ibv_dealloc_pd(pd);
  }
}

void leave_device_open(bool is_buggy) {
  static Owned<ibv_context> closed_at_exit;
  closed_at_exit = open_device(0);
  if (is_buggy) std::ignore = closed_at_exit.release();
}

void leak_cm_id(bool is_buggy) {
  rdma_cm_id* id = nullptr;
  require(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  if (!is_buggy) rdma_destroy_ep(id);
}

void print_sizes(bool /*is_buggy*/) {
  const Host host{0};
  const Owned<ibv_cq> cq = host.make_cq(100);
  ibv_qp_attr attributes{};
  check(ibv_query_qp(host.make_qp(cq.get(), {5, 3, 1, 1, 10}).get(), &attributes, IBV_QP_CAP, nullptr),
        "ibv_query_qp");
  ibv_srq_init_attr shape{.attr = {.max_wr = 6, .max_sge = 1}};
  const Owned<ibv_srq> srq = own(ibv_create_srq(host.pd.get(), &shape), "ibv_create_srq");
  const ibv_qp_cap& granted = attributes.cap;
  std::cout << cq->cqe << ' ' << granted.max_send_wr << ' ' << granted.max_recv_wr << ' '
            << granted.max_inline_data << ' ' << shape.attr.max_wr;
}

/// Registers one range again and again, and prints how often that worked and why it then failed.
void print_pinnable(bool /*is_buggy*/) {
  const Owned<ibv_context> context = open_device(0);
  const Owned<ibv_pd> pd = own(ibv_alloc_pd(context.get()), "ibv_alloc_pd");
  const std::span<std::byte> memory = map_pages();
  std::vector<Owned<ibv_mr>> mrs;
  int error = 0;
  while (mrs.size() < 100 && error == 0) {
    ibv_mr* const mr = ibv_reg_mr(pd.get(), memory.data(), memory.size(), unsigned{IBV_ACCESS_LOCAL_WRITE});
    if (mr == nullptr)
      error = errno;
    else
      mrs.emplace_back(mr);
  }
  std::cout << mrs.size() << ' ' << (error != 0 ? strerrorname_np(error) : "");
  mrs.pop_back();
  register_memory(pd.get(), memory);
  register_memory(pd.get(), memory, IBV_ACCESS_ON_DEMAND);
}

/// Prints the order in which two QPs' writes complete on one CQ.
void print_order(bool /*is_buggy*/) {
  const Host local{0};
  const Host peer{1};
  const Owned<ibv_cq> cq = local.make_cq(4 * kDepth);
  const std::array qps{local.make_qp(cq.get()), local.make_qp(cq.get())};
  const Owned<ibv_cq> peer_cq = peer.make_cq(4 * kDepth);
  const std::array targets{peer.make_qp(peer_cq.get()), peer.make_qp(peer_cq.get())};
  for (std::size_t index = 0; index < 2; ++index) connect_qps(qps.at(index).get(), targets.at(index).get());
  for (int round = 0; round < 50; ++round) {
    for (const Owned<ibv_qp>& qp : qps)
      check(try_post(qp.get(), IBV_WR_RDMA_WRITE, {whole(local.memory.mr()).addr, 8, local.memory.mr()->lkey},
                     peer.memory.mr()),
            "ibv_post_send");
    std::cout << (await_completions(cq.get(), 2).front().qp_num == qps[0]->qp_num ? 'a' : 'b');
  }
}

// The cases from here on are for ASan and Valgrind.

std::span<std::byte> allocate(std::size_t size) { return {static_cast<std::byte*>(std::malloc(size)), size}; }

void branch_on_every_byte(std::span<const std::byte> bytes) {
  require(has_pattern(bytes, 1), "the data is wrong");
}

void use_received_bytes(bool is_buggy) {
  Connection link;
  fill_pattern(link.peer.memory.bytes(), 1);
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE}) {
    const std::span<std::byte> memory = allocate(kSize);
    Owned<ibv_mr> mr =
        register_memory(link.local.pd.get(), memory,
                        opcode == IBV_WR_RDMA_WRITE ? kAllAccess : unsigned{IBV_ACCESS_LOCAL_WRITE});
    ibv_sge source = whole(link.peer.memory.mr());
    if (opcode == IBV_WR_SEND) {
      post_receive(link.local, whole(mr.get()));
      if (is_buggy) source.length -= 8;
    }
    if (opcode == IBV_WR_RDMA_READ)
      post(link.local, opcode, whole(mr.get()), link.peer.memory.mr());
    else
      post(link.peer, opcode, source, mr.get());
    if (opcode != IBV_WR_RDMA_READ) link.peer.await();
    if (opcode != IBV_WR_RDMA_WRITE) link.local.await();
    if (is_buggy)
      std::cout << has_pattern(memory, 1);
    else
      branch_on_every_byte(memory);
    mr.reset();
    std::free(memory.data());
  }
}

/// A pool stands for an allocator that hands out a block again while a cache keeps its MR.
void use_bytes_written_to_a_reused_block(bool /*is_buggy*/) {
  Connection link;
  fill_pattern(link.peer.memory.bytes(), 1);
  std::ignore = VALGRIND_MAKE_MEM_UNDEFINED(link.local.memory.bytes().data(), kSize);
  post(link.peer, IBV_WR_RDMA_WRITE, whole(link.peer.memory.mr()), link.local.memory.mr());
  link.peer.await();
  branch_on_every_byte(link.local.memory.bytes());
}

void overrun_allocation(bool is_buggy) {
  const Host host{0};
  const std::span<std::byte> memory = allocate(1000);
  register_memory(host.pd.get(), {memory.data(), is_buggy ? std::size_t{1001} : 1000});
  // A registration cache rounds out to 16 bytes or to whole pages, which is no mistake.
  register_memory(host.pd.get(), {memory.data(), 1008});
  const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(memory.data()) & ~(kPage - 1);
  register_memory(host.pd.get(), {std::bit_cast<std::byte*>(page), kPage});
  std::free(memory.data());
}

/// `transfer` calls `release` where the mistake is. The corrected program frees the memory after the
/// transfer.
template <typename Transfer>
void free_around(bool is_buggy, unsigned access, Transfer transfer) {
  Connection link;
  const std::span<std::byte> memory = allocate(kSize);
  std::memset(memory.data(), 0, memory.size());
  const Owned<ibv_mr> mr = register_memory(link.local.pd.get(), memory, access);
  transfer(link, mr.get(), [&] {
    if (is_buggy) std::free(memory.data());
  });
  if (!is_buggy) std::free(memory.data());
}

void receive_into_freed(bool is_buggy) {
  free_around(is_buggy, IBV_ACCESS_LOCAL_WRITE, [](Connection& link, const ibv_mr* mr, auto release) {
    post_receive(link.local, whole(mr));
    release();
    post(link.peer, IBV_WR_SEND, whole(link.peer.memory.mr()));
    link.peer.await();
    link.local.await();
  });
}

void send_from_freed(bool is_buggy) {
  free_around(is_buggy, 0, [](Connection& link, const ibv_mr* mr, auto release) {
    post(link.local, IBV_WR_RDMA_WRITE, whole(mr), link.peer.memory.mr());
    release();
    link.local.await();
  });
}

void write_into_freed(bool is_buggy) {
  free_around(is_buggy, kAllAccess, [](Connection& link, const ibv_mr* mr, auto release) {
    release();
    post(link.peer, IBV_WR_RDMA_WRITE, whole(link.peer.memory.mr()), mr);
    link.peer.await();
  });
}

}  // namespace

int main(int count, char** words) try {
  const std::map<std::string, void (*)(bool)> cases{
      {"reuse_send_buffer", reuse_send_buffer},
      {"reuse_write_buffer_after_draining", reuse_write_buffer_after_draining},
      {"reuse_after_reply", reuse_after_reply},
      {"forward_what_a_read_brings", forward_what_a_read_brings},
      {"reuse_next_in_window", reuse_next_in_window},
      {"reuse_with_no_descriptor_left", reuse_with_no_descriptor_left},
      {"remap", remap},
      {"remap_and_lock", remap_and_lock},
      {"remap_one_page", remap_one_page},
      {"discard_pages", discard_pages},
      {"free_and_allocate", free_and_allocate},
      {"keep_the_same_pages", keep_the_same_pages},
      {"receive_into_replaced_pages", receive_into_replaced_pages},
      {"write_to_replaced_pages", write_to_replaced_pages},
      {"deregister_under_send", deregister_under_send},
      {"deregister_under_receive", deregister_under_receive},
      {"post_to_destroyed_qp", post_to_destroyed_qp},
      {"destroy_cq_twice", destroy_cq_twice},
      {"post_deregistered_lkey", post_deregistered_lkey},
      {"use_closed_device", use_closed_device},
      {"forget_to_acknowledge", forget_to_acknowledge},
      {"acknowledge_on_another_thread", acknowledge_on_another_thread},
      {"signal_nothing", signal_nothing},
      {"overfill_with_a_batch", overfill_with_a_batch},
      {"call_verbs_in_a_signal_handler", call_verbs_in_a_signal_handler},
      {"leak_cm_id", leak_cm_id},
      {"use_bytes_written_to_a_reused_block", use_bytes_written_to_a_reused_block},
      {"share_small_cq", share_small_cq},
      {"overlap_receives", overlap_receives},
      {"leak_pds", leak_pds},
      {"leave_device_open", leave_device_open},
      {"print_sizes", print_sizes},
      {"print_pinnable", print_pinnable},
      {"print_order", print_order},
      {"use_received_bytes", use_received_bytes},
      {"overrun_allocation", overrun_allocation},
      {"receive_into_freed", receive_into_freed},
      {"send_from_freed", send_from_freed},
      {"write_into_freed", write_into_freed},
  };
  const std::vector<std::string> arguments{words, words + count};
  cases.at(arguments.at(1))(arguments.at(2) == "bug");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "verbs_bugs: " << error.what() << '\n';
  return 1;
}
