// idle_qp rc|uc|ud GID_INDEX PEER_GID FILE
// A QP for a capture to be replayed to. It prints its numbers as JSON, and does nothing until SIGTERM. Then
// it writes its memory to the file, and prints the lengths of what it has received.
#include <arpa/inet.h>
#include <fmt/format.h>

#include <csignal>
#include <exception>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

#include "tools/common/plain_verbs.hpp"

namespace {

using namespace rocemu::clients;

constexpr std::uint32_t kReceives = 16;
/// The first slots are for RDMA, and then each receive has one.
constexpr std::size_t kSlotSize = 8192;
constexpr std::size_t kRdmaSlots = 4;
constexpr std::uint32_t kFirstPsn = 0xFF'FFFD;
constexpr std::uint32_t kPeerQp = 0xAB'CDEF;

void post_receives(ibv_qp* qp, const ibv_mr& mr) {
  for (std::size_t slot = kRdmaSlots; slot < kRdmaSlots + kReceives; ++slot) {
    ibv_sge buffer{reinterpret_cast<std::uintptr_t>(mr.addr) + (slot * kSlotSize), kSlotSize, mr.lkey};
    ibv_recv_wr request{.sg_list = &buffer, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(qp, &request, &refused), "ibv_post_recv");
  }
}

void serve(const std::vector<std::string>& words) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigprocmask(SIG_BLOCK, &stop, nullptr);

  std::vector<std::byte> memory((kRdmaSlots + kReceives) * kSlotSize);
  const Owned<ibv_context> context = open_device(0);
  const auto pd = own(ibv_alloc_pd(context.get()), "ibv_alloc_pd");
  const Owned<ibv_mr> mr = register_memory(pd.get(), memory);
  const auto cq = own(ibv_create_cq(context.get(), kReceives, nullptr, nullptr, 0), "ibv_create_cq");
  ibv_qp_init_attr shape{
      .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {1, kReceives, 1, 1}, .qp_type = IBV_QPT_RC};
  if (words.at(1) != "rc") shape.qp_type = words.at(1) == "uc" ? IBV_QPT_UC : IBV_QPT_UD;
  const auto qp = own(ibv_create_qp(pd.get(), &shape), "ibv_create_qp");

  QpAddress peer{.qpn = kPeerQp};
  if (inet_pton(AF_INET6, words.at(3).c_str(), peer.gid.raw) != 1) throw std::invalid_argument{"bad GID"};
  const LinkSettings link{.gid_index = static_cast<std::uint8_t>(std::stoi(words.at(2))),
                          .first_psn = kFirstPsn};
  connect(qp.get(), peer, link);
  post_receives(qp.get(), *mr);
  std::cout << fmt::format(R"({{"to-qp": {}, "psn": {}, "rkey": {}, "va": {}, "qkey": {}}})", qp->qp_num,
                           kFirstPsn, mr->rkey, reinterpret_cast<std::uintptr_t>(mr->addr), link.qkey)
            << '\n'
            << std::flush;

  int signal = 0;
  sigwait(&stop, &signal);
  for (ibv_wc completion{};
       ibv_poll_cq(cq.get(), 1, &completion) == 1 && completion.status == IBV_WC_SUCCESS;)
    std::cout << completion.byte_len << '\n';
  std::ofstream{words.at(4)}.write(reinterpret_cast<const char*>(memory.data()), std::ssize(memory));
}

}  // namespace

int main(int count, char** words) try {
  serve({words, words + count});
  return 0;
} catch (const std::exception& error) {
  std::cerr << "idle_qp: " << error.what() << '\n';
  return 1;
}
