#include "tools/agent/cm_side.hpp"

#include "tools/common/waiting.hpp"

namespace rocemu::clients::agent {

std::uint16_t CmSide::listen() {
  listener_ = channel_.listen(device_.own_address);
  return ntohs(rdma_get_src_port(listener_.get()));
}

void CmSide::await(rdma_cm_event_type type) {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds{8};
  std::optional<AckedCmEvent> event;
  while (!(event = channel_.next_event()) && Clock::now() < deadline)
    await_readable({channel_.descriptor()}, deadline);
  if (!event) throw std::runtime_error{std::string{rdma_event_str(type)} + " has not come"};
  if (event->type != type) throw std::runtime_error{event->failure()};
}

std::uint32_t CmSide::connect(std::uint16_t port, std::span<const std::byte> private_data) {
  active_ = channel_.resolve(device_.own_address, device_.tester_address.with_port(port));
  await(RDMA_CM_EVENT_ADDR_RESOLVED);
  resolve_route(active_.get());
  await(RDMA_CM_EVENT_ROUTE_RESOLVED);
  const std::uint32_t qpn = workspace_.create_qp_for(active_.get());
  request_connection(active_.get(), private_data);
  return qpn;
}

rdma_cm_id* CmSide::id() const {
  if (!active_ && !request_.request)
    throw std::runtime_error{"there is no connection, and no request for one"};
  return active_ ? active_.get() : request_.id;
}

std::uint32_t CmSide::accept(std::span<const std::byte> private_data) {
  if (!request_.request || request_.id->qp != nullptr)
    throw std::runtime_error{"no request waits to be accepted"};
  const std::uint32_t qpn = workspace_.create_qp_for(request_.id);
  accept_connection(request_, private_data);
  return qpn;
}

void CmSide::reject(std::span<const std::byte> private_data) {
  check_cm(rdma_reject(id(), private_data.data(), static_cast<std::uint8_t>(private_data.size())),
           "rdma_reject");
}

void CmSide::disconnect() { check_cm(rdma_disconnect(id()), "rdma_disconnect"); }

std::optional<AckedCmEvent> CmSide::next_event() {
  std::optional<AckedCmEvent> event = channel_.next_event();
  while (event && event->type == RDMA_CM_EVENT_TIMEWAIT_EXIT) event = channel_.next_event();
  if (event && event->request && !request_.request) {
    request_ = {.id = event->id,
                .request = std::move(event->request),
                .responder_resources = event->responder_resources,
                .initiator_depth = event->initiator_depth};
  }
  return event;
}

}  // namespace rocemu::clients::agent
