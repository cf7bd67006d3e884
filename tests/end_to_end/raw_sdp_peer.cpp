// A peer on SDP's port space that sends whatever it is told to, so that tests can break the protocol.
//
// Usage: raw_sdp_peer listen|connect ADDRESS PORT PRIVATE_DATA [MESSAGE...]
// The data is in hexadecimal. It sends the messages, and prints each that arrives until the peer disconnects.
#include <fmt/format.h>

#include <iostream>

#include "tools/common/plain_cm.hpp"
#include "tools/common/registered_memory.hpp"
#include "tools/common/waiting.hpp"

namespace rocemu::clients {
namespace {

constexpr auto kSdpPortSpace = static_cast<rdma_port_space>(1);
/// The receives have the first slots, and the sends as many after them. A `wr_id` is a slot.
constexpr std::uint32_t kSlots = 128;
constexpr std::size_t kSlotSize = 4096;

std::vector<std::byte> from_hex(const std::string& text) {
  std::vector<std::byte> bytes;
  for (std::size_t index = 0; index < text.size(); index += 2)
    bytes.push_back(static_cast<std::byte>(std::stoul(text.substr(index, 2), nullptr, 16)));
  return bytes;
}

AckedCmEvent await_event(CmEventChannel& channel, rdma_cm_event_type type) {
  for (;; await_readable({channel.descriptor()}, Clock::time_point::max())) {
    std::optional<AckedCmEvent> event = channel.next_event();
    if (!event) continue;
    if (event->type != type) throw std::runtime_error{event->failure()};
    return std::move(*event);
  }
}

class RawQp {
 public:
  explicit RawQp(OwnedCmId id)
      : pd_{own(ibv_alloc_pd(id->verbs), "ibv_alloc_pd")},
        cq_{id->verbs, 2 * kSlots},
        buffers_{pd_.get(), 2 * kSlotSize * kSlots},
        id_{std::move(id)} {
    ibv_qp_init_attr attributes{
        .send_cq = cq_.get(), .recv_cq = cq_.get(), .cap = {kSlots, kSlots, 1, 1}, .qp_type = IBV_QPT_RC};
    check_cm(rdma_create_qp(id_.get(), pd_.get(), &attributes), "rdma_create_qp");
    for (std::uint32_t slot = 0; slot < kSlots; ++slot) {
      ibv_sge sge = buffers_.sge(buffers_.slot(slot, kSlotSize));
      ibv_recv_wr request{.wr_id = slot, .sg_list = &sge, .num_sge = 1};
      ibv_recv_wr* refused = nullptr;
      check(ibv_post_recv(id_->qp, &request, &refused), "ibv_post_recv");
    }
  }

  rdma_cm_id* id() const { return id_.get(); }

  void send(std::span<const std::byte> message) {
    const auto buffer = buffers_.slot(next_send_slot_, kSlotSize).first(message.size());
    std::ranges::copy(message, buffer.begin());
    ibv_sge sge = buffers_.sge(buffer);
    ibv_send_wr request{.wr_id = next_send_slot_++, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(id_->qp, &request, &refused), "ibv_post_send");
  }

  void print_received() {
    for (auto batch = cq_.poll(); !batch.empty(); batch = cq_.poll()) {
      for (const ibv_wc& completion : batch) {
        if (completion.status != IBV_WC_SUCCESS || completion.wr_id >= kSlots) continue;
        fmt::print("{:02x}\n",
                   fmt::join(buffers_.slot(completion.wr_id, kSlotSize).first(completion.byte_len), ""));
      }
    }
  }

 private:
  Owned<ibv_pd> pd_;
  WaitableCq cq_;
  RegisteredMemory buffers_;
  OwnedCmId id_;
  std::uint32_t next_send_slot_ = kSlots;
};

RawQp accept_one(CmEventChannel& channel, const Address& address, std::span<const std::byte> private_data) {
  const OwnedCmId listener = channel.listen(address);
  AckedCmEvent request = await_event(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  RawQp qp{std::move(request.request)};
  accept_connection(request, private_data);
  return qp;
}

RawQp connect_to(CmEventChannel& channel, const Address& address, std::span<const std::byte> private_data) {
  OwnedCmId id = channel.resolve(std::nullopt, address);
  await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  resolve_route(id.get());
  await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  RawQp qp{std::move(id)};
  request_connection(qp.id(), private_data);
  return qp;
}

void run(const std::vector<std::string>& words) {
  CmEventChannel channel{kSdpPortSpace};
  const Address address{words.at(1), static_cast<std::uint16_t>(std::stoul(words.at(2)))};
  RawQp qp = (words.at(0) == "listen" ? accept_one : connect_to)(channel, address, from_hex(words.at(3)));
  await_event(channel, RDMA_CM_EVENT_ESTABLISHED);
  for (const std::string& message : std::span{words}.subspan(4)) qp.send(from_hex(message));
  await_event(channel, RDMA_CM_EVENT_DISCONNECTED);
  qp.print_received();
}

}  // namespace
}  // namespace rocemu::clients

int main(int argc, char** argv) try {
  rocemu::clients::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
