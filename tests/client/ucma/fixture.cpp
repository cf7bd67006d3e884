#include "tests/client/ucma/fixture.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/wait.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

namespace rocemu::test {
namespace {

rdma_conn_param carrying(const std::string& private_data, rdma_conn_param parameters) {
  parameters.private_data = private_data.data();
  parameters.private_data_len = static_cast<std::uint8_t>(private_data.size());
  return parameters;
}

}  // namespace

Address::Address(const std::string& host, std::uint16_t port) {
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htobe16(port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htobe16(port)};
  if (inet_pton(AF_INET, host.c_str(), &v4.sin_addr) == 1) std::memcpy(&storage, &v4, sizeof v4);
  if (inet_pton(AF_INET6, host.c_str(), &v6.sin6_addr) == 1) std::memcpy(&storage, &v6, sizeof v6);
}

std::string host_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address, sizeof(sockaddr_storage), host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

Event Channel::next() const {
  if (!is_readable(get()->fd, kWaitLimitMs)) throw std::runtime_error{"an event did not come"};
  rdma_cm_event* event = nullptr;
  check(error_of(rdma_get_cm_event(get(), &event)), "rdma_get_cm_event");
  const rdma_conn_param& parameters = event->param.conn;
  Event copy{*event, {}};
  if (parameters.private_data_len > 0)
    copy.private_data.assign(static_cast<const char*>(parameters.private_data), parameters.private_data_len);
  rdma_ack_cm_event(event);
  return copy;
}

Event Channel::expect(rdma_cm_event_type type, int status) const {
  Event event = next();
  if (event.event != type || event.status != status) {
    throw std::runtime_error{fmt::format("expected {} with status {}, and got {} with {}",
                                         rdma_event_str(type), status, rdma_event_str(event.event),
                                         event.status)};
  }
  return event;
}

Id::Id(const Channel& channel, rdma_port_space port_space) {
  check(error_of(rdma_create_id(channel.get(), &id_, nullptr, port_space)), "rdma_create_id");
}

Id::~Id() {
  if (id_->qp != nullptr) rdma_destroy_qp(id_);
  mr_.reset();
  // Catch2 is for one thread, and a destructor may not throw.
  if (rdma_destroy_id(id_) != 0) std::abort();
}

int Id::connect(const std::string& private_data, rdma_conn_param parameters) const {
  parameters = carrying(private_data, parameters);
  return error_of(rdma_connect(id_, &parameters));
}

int Id::accept(const std::string& private_data, rdma_conn_param parameters) const {
  parameters = carrying(private_data, parameters);
  return error_of(rdma_accept(id_, &parameters));
}

void Id::listen(const Address& address, int backlog) const {
  check(bind(address), "rdma_bind_addr");
  check(error_of(rdma_listen(id_, backlog)), "rdma_listen");
}

void Id::resolve(const Channel& channel, const Address& destination,
                 const std::optional<Address>& source) const {
  check(error_of(rdma_resolve_addr(id_, source ? source->get() : nullptr, destination.get(), 2000)),
        "rdma_resolve_addr");
  channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  check(error_of(rdma_resolve_route(id_, 2000)), "rdma_resolve_route");
  channel.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

void Id::create_qp() {
  ibv_qp_init_attr init{.cap = {.max_send_wr = 4,
                                .max_recv_wr = 4,
                                .max_send_sge = 1,
                                .max_recv_sge = 1,
                                .max_inline_data = 64},
                        .qp_type = id_->qp_type,
                        .sq_sig_all = 1};
  check(error_of(rdma_create_qp(id_, nullptr, &init)), "rdma_create_qp");
  mr_ = clients::register_memory(id_->pd, buffer_);
  post_receive();
}

ibv_qp_attr Id::query_qp() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  check(ibv_query_qp(id_->qp, &attributes, IBV_QP_STATE, &init), "ibv_query_qp");
  return attributes;
}

void Id::post_receive() {
  ibv_sge sge{reinterpret_cast<std::uintptr_t>(buffer_.data()), static_cast<std::uint32_t>(buffer_.size()),
              mr_->lkey};
  ibv_recv_wr request{.sg_list = &sge, .num_sge = 1};
  check(ibv_post_recv(id_->qp, &request, nullptr), "ibv_post_recv");
}

void Id::send(const std::string& text, const rdma_ud_param* destination) {
  ibv_sge sge{reinterpret_cast<std::uintptr_t>(text.data()), static_cast<std::uint32_t>(text.size())};
  ibv_send_wr request{.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
  clients::Owned<ibv_ah> path;
  if (destination != nullptr) {
    ibv_ah_attr attributes = destination->ah_attr;
    path = clients::own(ibv_create_ah(id_->pd, &attributes), "ibv_create_ah");
    request.wr.ud = {.ah = path.get(), .remote_qpn = destination->qp_num, .remote_qkey = destination->qkey};
  }
  check(ibv_post_send(id_->qp, &request, nullptr), "ibv_post_send");
}

std::string Id::await_text() const {
  const ibv_wc completion = clients::await_completions(id_->recv_cq, 1).front();
  if (completion.status != IBV_WC_SUCCESS) return ibv_wc_status_str(completion.status);
  const std::string text{reinterpret_cast<const char*>(buffer_.data()), completion.byte_len};
  return text.substr(id_->qp_type == IBV_QPT_UD ? clients::kGrhSize : 0);
}

ListenerAndCaller::ListenerAndCaller(rdma_port_space port_space)
    : listener{server, port_space}, caller{std::in_place, client, port_space} {
  listener.listen({kFirst});
  caller->resolve(client, {kFirst, listener.port()}, Address{kSecond});
  caller->create_qp();
}

Event ListenerAndCaller::take_request() {
  Event request = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  callee.emplace(request.id).create_qp();
  return request;
}

void ListenerAndCaller::establish() {
  check(caller->connect(), "rdma_connect");
  take_request();
  check(callee->accept(), "rdma_accept");
  client.expect(RDMA_CM_EVENT_ESTABLISHED);
  server.expect(RDMA_CM_EVENT_ESTABLISHED);
}

std::uint64_t counter(const std::string& name) {
  std::uint64_t sum = 0;
  for (const char* device : {"rocemu0", "rocemu1"}) {
    std::uint64_t value = 0;
    std::ifstream file{fmt::format("/sys/class/infiniband/{}/ports/1/hw_counters/{}", device, name)};
    if (!(file >> value)) throw std::runtime_error{"there is no counter " + name};
    sum += value;
  }
  return sum;
}

int run_rocemu(const std::string& arguments) {
  // NOLINTNEXTLINE(bugprone-command-processor): as a user would.
  return WEXITSTATUS(std::system(fmt::format("/proc/{}/exe {}", daemon_pid(), arguments).c_str()));
}

}  // namespace rocemu::test
