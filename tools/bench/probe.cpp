// What the benchmark measures that no stock program does. Each prints one number.
//
//   probe limit            Gb/s of two copies and two CRCs (ISA-L) on one core, in packets of 4 KiB
//   probe idle COUNT DEPTH connects that many QPs of that depth, and keeps them until standard input ends
//   probe in-turn          microseconds for a message, while polling CQs, a socket and memory in turn
//   probe scattered        millions of 64-byte writes a second, to random places in 64 MiB
//   probe register BYTES   microseconds to register and deregister that much
#include <isa-l/crc.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <iostream>
#include <limits>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>

#include "tools/common/plain_verbs.hpp"

namespace {

using namespace rocemu::clients;

constexpr std::size_t kPageSize = 4096;

template <typename Step>
double seconds_for_each(Step step, std::chrono::milliseconds duration = std::chrono::milliseconds{300}) {
  using Clock = std::chrono::steady_clock;
  step();
  const Clock::time_point start = Clock::now();
  unsigned steps = 0;
  for (; Clock::now() - start < duration; ++steps) step();
  return std::chrono::duration<double>{Clock::now() - start}.count() / steps;
}

/// A buffer of whole pages, all of which are faulted in.
class Pages {
 public:
  explicit Pages(std::size_t size) : storage_(size + kPageSize), size_{size} {}

  std::span<std::byte> bytes() {
    return std::span{storage_}.subspan(-reinterpret_cast<std::uintptr_t>(storage_.data()) % kPageSize, size_);
  }

 private:
  std::vector<std::byte> storage_;
  std::size_t size_;
};

struct OpenedDevice {
  explicit OpenedDevice(std::size_t index)
      : context{open_device(index)},
        pd{own(ibv_alloc_pd(context.get()), "ibv_alloc_pd")},
        cq{own(ibv_create_cq(context.get(), 256, nullptr, nullptr, 0), "ibv_create_cq")} {}

  Owned<ibv_qp> create_qp(std::uint32_t depth) const {
    ibv_qp_init_attr init{
        .send_cq = cq.get(),
        .recv_cq = cq.get(),
        .cap = {.max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC};
    return own(ibv_create_qp(pd.get(), &init), "ibv_create_qp");
  }

  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
  Owned<ibv_cq> cq;
};

double measure_limit() {
  constexpr std::size_t kMessage = 65536;
  Pages source{kMessage};
  Pages frames{kMessage};
  Pages target{kMessage};
  const auto crc_of = [](const std::byte* packet) {
    return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(packet), kPageSize);
  };
  return kMessage * 8e-9 / seconds_for_each([&] {
           for (std::size_t offset = 0; offset < kMessage; offset += kPageSize) {
             std::byte* packet = &frames.bytes()[offset];
             std::memcpy(packet, &source.bytes()[offset], kPageSize);
             const std::uint32_t sent = crc_of(packet);
             if (crc_of(packet) == sent) std::memcpy(&target.bytes()[offset], packet, kPageSize);
           }
         });
}

[[noreturn]] void keep_idle_qps(std::size_t count, std::uint32_t depth) {
  const OpenedDevice device{0};
  std::vector<Owned<ibv_qp>> qps;
  for (QpAddress itself; qps.size() < count;) {
    ibv_qp* qp = qps.emplace_back(device.create_qp(depth)).get();
    if (qps.size() == 1) itself = address_of(qp, {});
    itself.qpn = qp->qp_num;
    connect(qp, itself, {});
  }
  std::cout << count << std::endl;  // NOLINT(performance-avoid-endl): the benchmark waits for it.
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  std::quick_exit(0);
}

double measure_scattered_writes() {
  constexpr std::uint32_t kSize = 64;
  constexpr std::size_t kInFlight = 128;
  Pages source{kPageSize};
  Pages target{std::size_t{64} << 20U};
  const OpenedDevice sender{0};
  const OpenedDevice receiver{1};
  const auto from = register_memory(sender.pd.get(), source.bytes());
  const auto to = register_memory(receiver.pd.get(), target.bytes());
  const auto qp = sender.create_qp(kInFlight);
  const auto peer = receiver.create_qp(1);
  connect(qp.get(), address_of(peer.get(), {}), {});
  connect(peer.get(), address_of(qp.get(), {}), {});

  std::minstd_rand random{std::random_device{}()};
  ibv_sge sge{reinterpret_cast<std::uintptr_t>(from->addr), kSize, from->lkey};
  return kInFlight * 1e-6 / seconds_for_each([&] {
           for (std::size_t left = kInFlight; left > 0; --left) {
             ibv_send_wr write{.sg_list = &sge,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_WRITE,
                               .send_flags = left == 1 ? unsigned{IBV_SEND_SIGNALED} : 0U};
             write.wr.rdma = {
                 reinterpret_cast<std::uintptr_t>(to->addr) + (random() % (to->length / kSize) * kSize),
                 to->rkey};
             ibv_send_wr* refused = nullptr;
             check(ibv_post_send(qp.get(), &write, &refused), "ibv_post_send");
           }
           if (await_completions(sender.cq.get(), 1).front().status != IBV_WC_SUCCESS)
             throw std::runtime_error{"a write has failed"};
         });
}

/// A thread that returns each byte that it is sent.
class Echo {
 public:
  Echo() {
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends_.data()) != 0) check(errno, "socketpair");
    thread_ = std::thread{[end = ends_[1]] {
      for (char byte = 0; read(end, &byte, 1) == 1 && write(end, &byte, 1) == 1;) {
      }
    }};
  }
  Echo(const Echo&) = delete;
  Echo& operator=(const Echo&) = delete;
  ~Echo() {
    close(ends_[0]);
    thread_.join();
    close(ends_[1]);
  }

  void ask() const {
    if (write(ends_[0], "?", 1) != 1) check(errno, "write");
  }
  bool has_answered() const {
    char byte = 0;
    return recv(ends_[0], &byte, 1, MSG_DONTWAIT) == 1;
  }

 private:
  std::array<int, 2> ends_{};
  std::thread thread_;
};

/// Messages come in rotation by a CQ, by an RDMA write and by a socket. The program looks at all three, and
/// at six idle CQs on two devices, as a middleware with several transports does.
double measure_polling_in_turn() {
  Pages source{kPageSize};
  Pages target{kPageSize};
  const OpenedDevice sender{0};
  const OpenedDevice receiver{1};
  const auto from = register_memory(sender.pd.get(), source.bytes());
  const auto to = register_memory(receiver.pd.get(), target.bytes());
  const auto qp = sender.create_qp(4);
  const auto peer = receiver.create_qp(4);
  connect(qp.get(), address_of(peer.get(), {}), {});
  connect(peer.get(), address_of(qp.get(), {}), {});
  std::vector<Owned<ibv_cq>> idle_cqs;
  while (idle_cqs.size() < 6) {
    ibv_context* context = (idle_cqs.size() % 2 == 0 ? sender : receiver).context.get();
    idle_cqs.push_back(own(ibv_create_cq(context, 1, nullptr, nullptr, 0), "ibv_create_cq"));
  }
  const Echo echo;

  source.bytes().front() = std::byte{1};
  const std::atomic_ref flag{target.bytes().front()};
  const auto await_message = [&] {
    for (ibv_wc completion{};;) {
      for (const Owned<ibv_cq>& cq : idle_cqs) ibv_poll_cq(cq.get(), 1, &completion);
      ibv_poll_cq(sender.cq.get(), 1, &completion);
      if (ibv_poll_cq(receiver.cq.get(), 1, &completion) == 1 || echo.has_answered() ||
          flag.exchange({}) != std::byte{})
        return;
    }
  };
  const auto post = [&](ibv_wr_opcode opcode, unsigned flags) {
    ibv_sge sge{reinterpret_cast<std::uintptr_t>(from->addr), 1, from->lkey};
    ibv_send_wr request{.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags};
    request.wr.rdma = {reinterpret_cast<std::uintptr_t>(to->addr), to->rkey};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(qp.get(), &request, &refused), "ibv_post_send");
  };
  return 1e6 / 3 *
         seconds_for_each(
             [&] {
               ibv_sge sge{reinterpret_cast<std::uintptr_t>(to->addr) + 1, 1, to->lkey};
               ibv_recv_wr receive{.sg_list = &sge, .num_sge = 1};
               ibv_recv_wr* refused = nullptr;
               check(ibv_post_recv(peer.get(), &receive, &refused), "ibv_post_recv");
               post(IBV_WR_SEND, IBV_SEND_SIGNALED);
               await_message();
               post(IBV_WR_RDMA_WRITE, 0);
               await_message();
               echo.ask();
               await_message();
             },
             std::chrono::seconds{2});
}

double measure_registration(std::size_t size) {
  Pages memory{size};
  const OpenedDevice device{0};
  return 1e6 * seconds_for_each([&] { register_memory(device.pd.get(), memory.bytes()); });
}

double measure(const std::vector<std::string>& words) {
  if (words.at(1) == "limit") return measure_limit();
  if (words.at(1) == "idle")
    keep_idle_qps(std::stoul(words.at(2)), static_cast<std::uint32_t>(std::stoul(words.at(3))));
  if (words.at(1) == "in-turn") return measure_polling_in_turn();
  if (words.at(1) == "scattered") return measure_scattered_writes();
  if (words.at(1) == "register") return measure_registration(std::stoul(words.at(2)));
  throw std::invalid_argument{"there is no such measurement"};
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::cout << measure({argv, argv + argc}) << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "probe: " << error.what() << '\n';
    return 2;
  }
}
