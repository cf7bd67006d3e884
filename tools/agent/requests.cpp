#include "tools/agent/requests.hpp"

#include <fmt/format.h>

#include <bit>
#include <boost/algorithm/hex.hpp>
#include <cstring>

namespace rocemu::clients::agent {
namespace {

constexpr int kProtocolVersion = 1;

template <typename Number = std::uint32_t>
Number field(const Json& request, const char* name) {
  const Json value = request.value(name, Json{});
  if (!value.is_number_unsigned() || !std::in_range<Number>(value.get<std::uint64_t>()))
    throw std::runtime_error{fmt::format("`{}` must be a number of {} bits", name, 8 * sizeof(Number))};
  return value.get<Number>();
}

std::vector<std::byte> data_in(const Json& request) try {
  const std::string bytes = boost::algorithm::unhex(request.at("data").get<std::string>());
  const auto view = std::as_bytes(std::span{bytes});
  return {view.begin(), view.end()};
} catch (const std::exception&) {
  throw std::runtime_error{"`data` must be pairs of hexadecimal digits"};
}

std::vector<std::byte> private_data_in(const Json& request) {
  std::vector<std::byte> data = data_in(request);
  if (data.size() > UINT8_MAX) throw std::runtime_error{"`data` is too long for private data"};
  return data;
}

std::string hex(std::span<const std::byte> bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

}  // namespace

std::string AgentRequests::answer(std::string_view line) {
  Json answer;
  try {
    const auto is_shallow = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
      return depth < 2;
    };
    const Json request = Json::parse(line, is_shallow, /*allow_exceptions=*/false);
    if (!request.is_object()) throw std::runtime_error{"a request must be a JSON object"};
    answer = serve(request);
  } catch (const Unsupported& lack) {
    answer = {{"unsupported", lack.what()}};
  } catch (const std::system_error& error) {
    answer = {{error.code().value() == EOPNOTSUPP ? "unsupported" : "error", error.what()}};
  } catch (const std::exception& error) {
    answer = {{"error", error.what()}};
  }
  return (answer.is_null() ? "{}" : answer.dump(-1, ' ', false, Json::error_handler_t::replace)) + '\n';
}

const TestedDevice& AgentRequests::device() const {
  if (!device_) throw std::runtime_error{"`hello` must come first"};
  return *device_;
}

Workspace& AgentRequests::workspace() {
  if (!workspace_) throw std::runtime_error{"`hello` and `reset` must come first"};
  return *workspace_;
}

std::span<std::byte> AgentRequests::range_in(const Json& request) {
  return workspace().range(field(request, "offset"), field(request, "length"));
}

Json AgentRequests::serve(const Json& request) {
  const std::string name = request.value("op", "");
  if (name == "hello") return hello(request);
  if (name == "reset") return reset();
  if (name == "qp") return create_qp(request);
  if (name == "post") return post(request);
  if (name == "poll") return poll();
  if (name == "receive") {
    workspace().post_receive(field(request, "id"), range_in(request));
    return {};
  }
  for (const char* each : {"store", "load", "register", "deregister", "bind"}) {
    if (name == each) return serve_memory(name, request);
  }
  for (const char* each : {"listen", "connect", "accept", "reject", "disconnect", "event"}) {
    if (name == each) return serve_cm(name, request);
  }
  throw Unsupported{fmt::format("the agent does not know the request `{:.40}`", name)};
}

Json AgentRequests::hello(const Json& request) {
  if (field(request, "version") != kProtocolVersion)
    throw std::runtime_error{fmt::format("the agent speaks version {} of the protocol", kProtocolVersion)};
  cm_.reset();
  workspace_.reset();
  const TestedDevice& found = device_.emplace(request.value("address", ""), request.value("tester", ""));
  return {
      {"name", found.name()}, {"mtus", found.mtus()}, {"reads", found.reads()}, {"access", found.access()}};
}

Json AgentRequests::reset() {
  cm_.reset();
  RegisteredMemory& memory = workspace_.emplace(device()).memory();
  return {{"address", memory.address()}, {"size", memory.bytes().size()}, {"rkey", memory.rkey()}};
}

Json AgentRequests::create_qp(const Json& request) {
  const std::uint32_t mtu = field(request, "mtu");
  if (std::ranges::count(device().mtus(), mtu) == 0)
    throw Unsupported{fmt::format("the port does not have the MTU {}", mtu)};
  const std::uint32_t type = field(request, "type");
  const std::uint32_t state = field(request, "state");
  if (type > IBV_QPT_UD || state > IBV_QPS_RTS)
    throw Unsupported{"the agent makes no QP of that type or state"};
  const LinkSettings link{.mtu = static_cast<ibv_mtu>(std::bit_width(mtu / 256)),
                          .gid_index = device().link().gid_index,
                          .first_psn = field(request, "receive_psn"),
                          .qkey = field(request, "qkey"),
                          .access = field(request, "access") & kRemoteAccess,
                          .timeout = field<std::uint8_t>(request, "timeout"),
                          .retry_count = field<std::uint8_t>(request, "retry_count"),
                          .rnr_retry = field<std::uint8_t>(request, "rnr_retry"),
                          .min_rnr_timer = field<std::uint8_t>(request, "min_rnr_timer"),
                          .reads_and_atomics = field<std::uint8_t>(request, "reads"),
                          .port = device().link().port};
  return {{"qpn", workspace().create_qp({static_cast<ibv_qp_type>(type), static_cast<ibv_qp_state>(state),
                                         field(request, "remote_qpn"), field(request, "send_psn"), link})}};
}

Json AgentRequests::post(const Json& request) {
  // The other opcodes and flags would make the device follow pointers that the tester has chosen.
  const std::uint32_t opcode = field(request, "opcode");
  if (opcode > IBV_WR_ATOMIC_FETCH_AND_ADD && opcode != IBV_WR_SEND_WITH_INV)
    throw Unsupported{fmt::format("the agent does not post the opcode {}", opcode)};
  const bool is_atomic = opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  if (is_atomic && (device().access() & IBV_ACCESS_REMOTE_ATOMIC) == 0)
    throw Unsupported{"the device has no atomics"};
  ibv_send_wr work{
      .wr_id = field(request, "id"),
      .opcode = static_cast<ibv_wr_opcode>(opcode),
      .send_flags = field(request, "flags") & (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)};
  const std::uint32_t immediate = field(request, "immediate");
  work.imm_data = opcode == IBV_WR_SEND_WITH_INV ? immediate : htonl(immediate);
  const auto address = field<std::uint64_t>(request, "remote_address");
  if (is_atomic) {
    work.wr.atomic = {address, field<std::uint64_t>(request, "compare_add"),
                      field<std::uint64_t>(request, "swap"), field(request, "rkey")};
  } else {
    work.wr.rdma = {address, field(request, "rkey")};
  }
  workspace().post_send(work, range_in(request), field(request, "qkey"));
  return {};
}

Json AgentRequests::poll() {
  const std::optional<ibv_wc> done = workspace().poll();
  if (!done) return {};
  if (done->status != IBV_WC_SUCCESS) return {{"id", done->wr_id}, {"status", done->status}};
  const bool has_immediate = (done->wc_flags & IBV_WC_WITH_IMM) != 0;
  return {{"id", done->wr_id},
          {"status", done->status},
          {"opcode", done->opcode},
          {"length", done->byte_len},
          {"flags", done->wc_flags},
          {"immediate", has_immediate ? ntohl(done->imm_data) : done->invalidated_rkey},
          {"source_qpn", done->src_qp}};
}

Json AgentRequests::serve_memory(const std::string& name, const Json& request) {
  if (name == "load") return {{"data", hex(range_in(request))}};
  if (name == "bind") return {{"rkey", workspace().bind_mw(range_in(request))}};
  if (name == "register")
    return {{"rkey", workspace().register_mr(range_in(request), field(request, "access"),
                                             request.value("other_pd", false))}};
  if (name == "deregister") {
    workspace().deregister_mr(field(request, "rkey"));
  } else {
    const std::vector<std::byte> data = data_in(request);
    std::ranges::copy(data, workspace().range(field(request, "offset"), data.size()).begin());
  }
  return {};
}

Json AgentRequests::serve_cm(const std::string& name, const Json& request) {
  device().require_cm();
  if (name == "listen" || name == "connect") {
    if (cm_) throw std::runtime_error{"there is one `listen` or `connect` after each `reset`"};
    const bool is_udp = name == "listen" && field(request, "port_space") == RDMA_PS_UDP;
    CmSide& cm = cm_.emplace(device(), workspace(), is_udp ? RDMA_PS_UDP : RDMA_PS_TCP);
    if (name == "listen") return {{"port", cm.listen()}};
    return {{"qpn", cm.connect(field<std::uint16_t>(request, "port"), private_data_in(request))}};
  }
  if (!cm_) throw std::runtime_error{"`listen` or `connect` must come first"};
  if (name == "accept") return {{"qpn", cm_->accept(private_data_in(request))}};
  if (name == "reject") cm_->reject(private_data_in(request));
  if (name == "disconnect") cm_->disconnect();
  const std::optional<AckedCmEvent> event = name == "event" ? cm_->next_event() : std::nullopt;
  if (!event) return {};
  return {{"event", event->type}, {"status", event->status}, {"data", hex(event->private_data)}};
}

}  // namespace rocemu::clients::agent
