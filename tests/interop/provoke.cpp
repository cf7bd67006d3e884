// Brings about what no stock program can: a PSN wrap, RNR NAKs, access errors and windows. It runs on any
// device. Each case has a new pair of QPs. The client makes the requests, and prints their completion status.
#include <fmt/core.h>

#include <array>
#include <chrono>
#include <cstring>
#include <fstream>
#include <optional>
#include <thread>

#include "tests/interop/side_channel.hpp"
#include "tools/common/program.hpp"
#include "tools/common/registered_memory.hpp"

namespace rocemu::test {
namespace {

using namespace clients;

constexpr std::uint16_t kTcpPort = 18515;
constexpr std::uint32_t kLastPsn = 0xFF'FFFF;
/// Several packets at any MTU, and the last one padded.
constexpr std::uint32_t kMessageSize = (3 * 4096) + 5;
constexpr std::uint32_t kWordSize = sizeof(std::uint64_t);
constexpr std::uint64_t kOperand = 0x0102'0304'0506'0708;
constexpr std::uint64_t kRequesterSeed = 1;
constexpr std::uint64_t kResponderSeed = 2;
/// Soft-RoCE passes on the kernel's flag, which in verbs is that of a good checksum.
constexpr unsigned kWithInvalidate = IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK;

enum class Fault { kNone, kLateReceive, kNoReceive, kWrongKey, kPastTheEnd, kNoRight, kInvalidated };

struct Case {
  std::string name;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  Fault fault = Fault::kNone;
  ibv_qp_type transport = IBV_QPT_RC;
  /// Then only a window gives the peer its rights.
  std::optional<ibv_mw_type> window{};

  bool is_atomic() const {
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
  }
  bool should_succeed() const { return fault == Fault::kNone || fault == Fault::kLateReceive; }
  std::uint32_t size() const { return is_atomic() ? kWordSize : kMessageSize; }
};

std::vector<Case> cases_for(const std::string& subject) {
  const Case write{"write", IBV_WR_RDMA_WRITE};
  const Case read{"read", IBV_WR_RDMA_READ};
  const Case add{"fetch-add", IBV_WR_ATOMIC_FETCH_AND_ADD};
  if (subject == "wrap") {
    const Case swap{"compare-swap", IBV_WR_ATOMIC_CMP_AND_SWP};
    return {{"send"}, write, read, add, swap, {.name = "uc send", .transport = IBV_QPT_UC}};
  }
  if (subject == "rnr") {
    return {{"late receive", IBV_WR_SEND, Fault::kLateReceive},
            {"no receive", IBV_WR_SEND, Fault::kNoReceive}};
  }
  std::vector<Case> cases;
  if (subject == "windows") {
    for (const ibv_mw_type type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) {
      const auto through_window = [&](const Case& plain, std::string_view how, Fault fault) {
        cases.push_back({fmt::format("{} {} of type {}", plain.name, how, static_cast<int>(type)),
                         plain.opcode, fault, IBV_QPT_RC, type});
      };
      for (const Case& plain : {write, read, add}) through_window(plain, "through a window", Fault::kNone);
      through_window(write, "without the right in a window", Fault::kNoRight);
      if (type == IBV_MW_TYPE_1) continue;
      through_window(write, "through an invalidated window", Fault::kInvalidated);
      through_window({"send", IBV_WR_SEND_WITH_INV}, "that invalidates a window", Fault::kNone);
    }
    return cases;
  }
  if (subject != "access") throw UsageError{"--cases must be wrap, rnr, access or windows"};
  for (const Case& plain : {write, read, add}) {
    cases.push_back({plain.name + " with a wrong key", plain.opcode, Fault::kWrongKey});
    cases.push_back({plain.name + " past the end", plain.opcode, Fault::kPastTheEnd});
    cases.push_back({plain.name + " without the right", plain.opcode, Fault::kNoRight});
  }
  return cases;
}

unsigned rights_for(const Case& chosen) {
  if (chosen.fault != Fault::kNoRight) return kAllAccess;
  if (chosen.is_atomic()) return kAllAccess & ~unsigned{IBV_ACCESS_REMOTE_ATOMIC};
  const unsigned needed =
      chosen.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  return kAllAccess & ~needed;
}

std::uint64_t first_word(std::uint64_t seed) {
  std::uint64_t word = 0;
  fill_pattern(std::as_writable_bytes(std::span{&word, 1}), seed);
  return word;
}

void require(bool holds, const Case& chosen, const char* complaint) {
  if (!holds) throw std::runtime_error{chosen.name + ": " + complaint};
}

/// One side of one case.
class End {
 public:
  End(ibv_pd* pd, SideChannel& channel, Case chosen, std::uint8_t gid_index)
      : channel_{channel},
        case_{std::move(chosen)},
        memory_{pd, case_.size(),
                case_.window ? unsigned{IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND} : rights_for(case_)},
        cq_{own(ibv_create_cq(pd->context, 4, nullptr, nullptr, 0), "ibv_create_cq")} {
    ibv_qp_init_attr wanted{.send_cq = cq_.get(),
                            .recv_cq = cq_.get(),
                            .cap = {.max_send_wr = 2, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
                            .qp_type = case_.transport,
                            .sq_sig_all = 1};
    qp_ = own(ibv_create_qp(pd, &wanted), "ibv_create_qp");
    // A peer under emulation can be slow, and no case should end in a timeout.
    const LinkSettings settings{.mtu = query_port(pd->context).active_mtu,
                                .gid_index = gid_index,
                                .first_psn = case_.is_atomic() ? kLastPsn : kLastPsn - 1,
                                .timeout = 18,
                                .rnr_retry = case_.fault == Fault::kNoReceive ? kFewRetries : kEndlessRetries,
                                .min_rnr_timer = kTenMilliseconds};
    if (case_.window) window_ = own(ibv_alloc_mw(pd, *case_.window), "ibv_alloc_mw");
    key_ = window_ ? ibv_inc_rkey(window_->rkey) : memory_.rkey();
    peer_ = channel_.trade(Card{address_of(qp_.get(), settings), memory_.address(), key_});
    connect(qp_.get(), peer_.qp, settings);
  }

  void request() {
    fill_pattern(memory_.bytes(), kRequesterSeed);
    channel_.meet();
    const ibv_wc_status status = perform(case_.opcode, 0);
    fmt::print("{}: {}\n", case_.name, ibv_wc_status_str(status));
    const bool has_fetched =
        status == IBV_WC_SUCCESS && (case_.is_atomic() || case_.opcode == IBV_WR_RDMA_READ);
    require(has_pattern(memory_.bytes(), has_fetched ? kResponderSeed : kRequesterSeed), case_,
            "the requester's memory is wrong");
    // An atomic is a single packet, so it takes a second one to pass the wrap.
    if (has_fetched && case_.is_atomic()) {
      require(perform(case_.opcode, 1) == IBV_WC_SUCCESS && word() == word_after(1), case_,
              "the second atomic went wrong");
    }
    if (case_.opcode == IBV_WR_SEND_WITH_INV)
      require(perform(IBV_WR_RDMA_READ, 1) == IBV_WC_REM_ACCESS_ERR, case_, "the key is still valid");
    channel_.meet();
  }

  void respond() {
    fill_pattern(memory_.bytes(), kResponderSeed);
    if (window_) bind_window();
    const bool invalidates = case_.opcode == IBV_WR_SEND_WITH_INV;
    const bool receives = (case_.opcode == IBV_WR_SEND || invalidates) && case_.should_succeed();
    const bool is_late = case_.fault == Fault::kLateReceive;
    const std::uint64_t earlier_naks = is_late ? rnr_naks_sent() : 0;
    if (receives && !is_late) post_receive();
    channel_.meet();
    if (is_late) {
      while (rnr_naks_sent() < earlier_naks + 2) std::this_thread::sleep_for(std::chrono::milliseconds{5});
      post_receive();
    }
    channel_.meet();
    if (receives) {
      const ibv_wc received = await_completions(cq_.get(), 1).front();
      require(received.status == IBV_WC_SUCCESS && received.byte_len == case_.size(), case_, "a bad receive");
      require(
          ((received.wc_flags & kWithInvalidate) != 0 && received.invalidated_rkey == key_) == invalidates,
          case_, "the receive names the wrong key");
    }
    require(is_responder_memory_right(), case_, "the responder's memory is wrong");
  }

 private:
  static constexpr std::uint8_t kFewRetries = 2;
  static constexpr std::uint8_t kEndlessRetries = 7;
  static constexpr std::uint8_t kTenMilliseconds = 20;

  struct Card {
    QpAddress qp;
    std::uint64_t address = 0;
    std::uint32_t rkey = 0;
  };

  /// Both kinds of atomic add the operand to the responder's word.
  static std::uint64_t word_after(unsigned atomics) {
    return first_word(kResponderSeed) + (atomics * kOperand);
  }

  std::uint64_t word() {
    std::uint64_t value = 0;
    std::memcpy(&value, memory_.bytes().data(), sizeof value);
    return value;
  }

  ibv_wc_status complete(ibv_send_wr& work) {
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(qp_.get(), &work, &refused), "ibv_post_send");
    return await_completions(cq_.get(), 1).front().status;
  }

  void bind_window() {
    const ibv_mw_bind_info info{memory_.mr(), memory_.address(), case_.size(),
                                rights_for(case_) & kRemoteAccess};
    if (window_->type == IBV_MW_TYPE_1) {
      ibv_mw_bind bind{.bind_info = info};
      check(ibv_bind_mw(qp_.get(), window_.get(), &bind), "ibv_bind_mw");
      require(await_completions(cq_.get(), 1).front().status == IBV_WC_SUCCESS, case_, "the bind failed");
      return;
    }
    ibv_send_wr bind{.opcode = IBV_WR_BIND_MW};
    bind.bind_mw = {window_.get(), key_, info};
    require(complete(bind) == IBV_WC_SUCCESS, case_, "the bind failed");
    ibv_send_wr invalidation{.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = key_};
    if (case_.fault == Fault::kInvalidated)
      require(complete(invalidation) == IBV_WC_SUCCESS, case_, "the invalidation failed");
  }

  ibv_wc_status perform(ibv_wr_opcode opcode, unsigned round) {
    ibv_sge sge = memory_.sge(memory_.bytes());
    ibv_send_wr work{.sg_list = &sge, .num_sge = 1, .opcode = opcode, .invalidate_rkey = peer_.rkey};
    const std::uint64_t address = peer_.address + (case_.fault == Fault::kPastTheEnd ? kWordSize : 0);
    const std::uint32_t rkey = peer_.rkey ^ (case_.fault == Fault::kWrongKey ? 0x55U : 0U);
    if (case_.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
      work.wr.atomic = {address, word_after(round), word_after(round + 1), rkey};
    } else if (case_.is_atomic()) {
      work.wr.atomic = {address, kOperand, 0, rkey};
    } else {
      work.wr.rdma = {address, rkey};
    }
    return complete(work);
  }

  void post_receive() {
    ibv_sge sge = memory_.sge(memory_.bytes());
    ibv_recv_wr work{.sg_list = &sge, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    check(ibv_post_recv(qp_.get(), &work, &refused), "ibv_post_recv");
  }

  bool is_responder_memory_right() {
    if (!case_.should_succeed() || case_.opcode == IBV_WR_RDMA_READ) {
      return has_pattern(memory_.bytes(), kResponderSeed);
    }
    return case_.is_atomic() ? word() == word_after(2) : has_pattern(memory_.bytes(), kRequesterSeed);
  }

  std::uint64_t rnr_naks_sent() const {
    const std::string path = fmt::format("/sys/class/infiniband/{}/ports/{}/hw_counters/send_rnr_err",
                                         ibv_get_device_name(qp_->context->device), kPort);
    std::uint64_t count = 0;
    if (!(std::ifstream{path} >> count)) throw std::runtime_error{"cannot read " + path};
    return count;
  }

  SideChannel& channel_;
  Case case_;
  RegisteredMemory memory_;
  Owned<ibv_cq> cq_;
  Owned<ibv_qp> qp_;
  Owned<ibv_mw> window_;
  /// The one that the peer is given.
  std::uint32_t key_ = 0;
  Card peer_;
};

void run(const Options& options) {
  const std::vector<Case> cases = cases_for(options.text("cases"));
  const auto gid_index = static_cast<std::uint8_t>(options.number("gid", {0, UINT8_MAX}, "1"));
  const Owned<ibv_context> context = open_device(0);
  const Owned<ibv_pd> pd = own(ibv_alloc_pd(context.get()), "ibv_alloc_pd");
  SideChannel channel{options.text("server"), kTcpPort};
  for (const Case& chosen : cases) {
    End end{pd.get(), channel, chosen, gid_index};
    if (options.has("server")) {
      end.request();
    } else {
      end.respond();
    }
  }
}

constexpr std::array kOperands{"server"};
constexpr auto kOptions = std::to_array<OptionSpec>({
    {"cases", "NAME", "wrap, rnr, access or windows; the same on both sides"},
    {"gid,g", "INDEX", "the local GID (default: 1)"},
});
constexpr Program kProgram{.name = "provoke",
                           .synopsis = "Usage: provoke --cases NAME [--gid INDEX] [SERVER_IPV4_ADDRESS]\n",
                           .example = "  provoke --cases rnr &\n  provoke --cases rnr 127.0.0.1\n",
                           .operands = kOperands,
                           .options = kOptions,
                           .run = run};

}  // namespace
}  // namespace rocemu::test

int main(int argc, char** argv) { return rocemu::clients::run_program(rocemu::test::kProgram, argc, argv); }
