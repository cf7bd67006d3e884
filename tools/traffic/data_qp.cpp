#include "tools/traffic/data_qp.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace rocemu::clients::traffic {
namespace {

constexpr LinkSettings kUnreliableLink{.access = IBV_ACCESS_REMOTE_WRITE};

/// Adjacent pieces of one buffer. None is empty, since some hardware reads a length of 0 as 2 GiB.
struct Sges {
  Sges(ibv_sge whole, std::uint32_t wanted) {
    for (std::uint32_t left = std::min(wanted, whole.length); left > 0; --left) {
      const std::uint32_t length = whole.length / left;
      list.at(static_cast<std::size_t>(count++)) = {whole.addr, length, whole.lkey};
      whole.addr += length;
      whole.length -= length;
    }
  }

  std::array<ibv_sge, 32> list{};
  int count = 0;
};

}  // namespace

SharedResources::SharedResources(Session& control, Workload agreed, std::uint32_t sends_per_qp,
                                 std::uint32_t receives_per_qp)
    : session{control},
      workload{std::move(agreed)},
      capacity{sends_per_qp, receives_per_qp, workload.sges, workload.sges, workload.inline_limit},
      cq{session.id()->verbs, workload.qps * (sends_per_qp + receives_per_qp)},
      pattern{session.pd(), workload.pattern_size(), IBV_ACCESS_REMOTE_READ} {
  fill_pattern(pattern.bytes(), workload.seed);
  ibv_qp_init_attr unused{};
  check(ibv_query_qp(session.id()->qp, &path, IBV_QP_AV | IBV_QP_PATH_MTU, &unused), "ibv_query_qp");
  if (workload.transport != IBV_QPT_UD) return;
  if (const std::uint32_t mtu = 128U << path.path_mtu; workload.sizes.largest() > mtu) {
    throw UsageError{
        fmt::format("--size {} is above the MTU of {}, which limits UD", workload.sizes.largest(), mtu)};
  }
  datagram_path = own(ibv_create_ah(session.pd(), &path.ah_attr), "ibv_create_ah");
}

WrId wr_id_of(const ibv_wc& completion) { return std::bit_cast<WrId>(completion.wr_id); }

std::optional<std::uint64_t> read_mark(const ibv_wc& receive, std::size_t size, std::uint64_t nearby) {
  if (receive.opcode != IBV_WC_RECV || size != 0 || !(receive.wc_flags & IBV_WC_WITH_IMM))
    return std::nullopt;
  const std::uint32_t immediate = be32toh(receive.imm_data);
  if (!(immediate & kMarkBit)) return std::nullopt;
  const std::int64_t lead =
      static_cast<std::int32_t>((immediate - static_cast<std::uint32_t>(nearby)) << 1U) / 2;
  return nearby + static_cast<std::uint64_t>(lead);
}

DataQp::DataQp(SharedResources& shared, std::uint32_t index, OwnedCmId id)
    : shared_{&shared}, index_{index}, id_{std::move(id)} {
  ibv_qp_init_attr attributes{.send_cq = shared.cq.get(),
                              .recv_cq = shared.cq.get(),
                              .cap = shared.capacity,
                              .qp_type = shared.workload.transport,
                              .sq_sig_all = 1};
  const char* creation = "the device refuses a QP with this --transport, --depth, --sge and --inline";
  if (!id_) {
    unreliable_qp_ = own(ibv_create_qp(shared.session.pd(), &attributes), creation);
    qp_ = unreliable_qp_.get();
    return;
  }
  if (auto timeout = shared.workload.ack_timeout) {
    check_cm(
        rdma_set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &*timeout, sizeof *timeout),
        "cannot set --ack-timeout");
  }
  check_cm(rdma_create_qp(id_.get(), shared.session.pd(), &attributes), creation);
  qp_ = id_->qp;
}

void DataQp::connect_to(std::uint32_t remote_qpn) {
  remote_qpn_ = remote_qpn;
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    Transition step = transition_to(state, qp_->qp_type, {.qpn = remote_qpn}, kUnreliableLink);
    step.attributes.ah_attr = shared_->path.ah_attr;
    step.attributes.path_mtu = shared_->path.path_mtu;
    step.attributes.port_num = shared_->session.id()->port_num;
    check(ibv_modify_qp(qp_, &step.attributes, step.mask), "ibv_modify_qp");
  }
}

void DataQp::post_message(ibv_send_wr request, ibv_sge data, std::uint32_t sges) {
  Sges pieces{data, sges};
  request.sg_list = pieces.list.data();
  request.num_sge = pieces.count;
  post(request, WrId::Kind::kMessage);
}

void DataQp::post_mark(std::uint64_t count) {
  ibv_send_wr request{.opcode = IBV_WR_SEND_WITH_IMM};
  request.imm_data = htobe32(kMarkBit | static_cast<std::uint32_t>(count));
  post(request, WrId::Kind::kMark);
}

void DataQp::post(ibv_send_wr request, WrId::Kind kind) {
  request.wr_id = std::bit_cast<std::uint64_t>(WrId{kind, 0, index_});
  if (shared_->datagram_path)
    request.wr.ud = {shared_->datagram_path.get(), remote_qpn_, kUnreliableLink.qkey};
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(qp_, &request, &refused), "ibv_post_send");
}

void DataQp::post_receive(std::uint16_t slot, ibv_sge buffer) {
  Sges pieces{buffer, shared_->workload.sges};
  ibv_recv_wr request{.wr_id = std::bit_cast<std::uint64_t>(WrId{WrId::Kind::kReceive, slot, index_}),
                      .sg_list = pieces.list.data(),
                      .num_sge = pieces.count};
  ibv_recv_wr* refused = nullptr;
  check(ibv_post_recv(qp_, &request, &refused), "ibv_post_recv");
}

void DataQp::fail(std::string_view problem) const {
  throw std::runtime_error{fmt::format("QP {} (QPN {}): {}", index_, qpn(), problem)};
}

void DataQp::fail(const WorkloadMessage& message, std::string_view problem) const {
  fail(fmt::format("message {}, {} of {} bytes: {}", message.number, message.operation->name, message.size,
                   problem));
}

void DataQp::verify_data(const WorkloadMessage& message, std::span<const std::byte> actual) const {
  if (actual.size() != message.size) fail(message, fmt::format("{} bytes arrived", actual.size()));
  const auto expected = shared_->data_of(message);
  if (std::memcmp(actual.data(), expected.data(), actual.size()) == 0) return;
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  if (got == actual.end()) fail(message, "the data was still changing after its completion");
  fail(message, fmt::format("offset {} holds {:#04x}, not {:#04x}", got - actual.begin(),
                            std::to_integer<int>(*got), std::to_integer<int>(*wanted)));
}

void DataQp::verify_and_clear(const WorkloadMessage& message, std::span<std::byte> slot) const {
  verify_data(message, slot.first(message.size));
  for (std::size_t offset = message.size; offset < message.size + kGuardSize; ++offset) {
    if (slot[offset] != std::byte{})
      fail(message, fmt::format("offset {}, past the end, was overwritten", offset));
  }
  std::memset(slot.data(), 0, message.size);
}

std::string list_qpns(const std::vector<DataQp>& data_qps) {
  std::string list;
  for (const DataQp& data_qp : data_qps) list += fmt::format("{}{}", list.empty() ? "" : ",", data_qp.qpn());
  return list;
}

void connect_data_qps(std::vector<DataQp>& data_qps, const std::string& remote_qpns) {
  const auto numbers = split(remote_qpns, ',');
  if (numbers.size() != data_qps.size()) throw UsageError{"the list of QPs has the wrong length"};
  for (DataQp& data_qp : data_qps) {
    data_qp.connect_to(
        static_cast<std::uint32_t>(parse_number(numbers[data_qp.index()], "a QPN", {2, 0xFF'FFFE})));
  }
}

}  // namespace rocemu::clients::traffic
