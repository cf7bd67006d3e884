#include "emulator/client/ucma/commands.hpp"

#include <cstring>

#include "emulator/abi/errno_error.hpp"
#include "emulator/client/common/c_boundary.hpp"
#include "emulator/client/common/call_failure.hpp"
#include "emulator/client/ucma/channels.hpp"
#include "emulator/client/ucma/kernel_abi.hpp"
#include "emulator/client/ucma/session.hpp"

namespace rocemu::client::ucma {
namespace {

using abi::CmId;
using abi::ErrnoError;

void* user_pointer(std::uint64_t address) {
  if (address == 0) throw ErrnoError{EFAULT, "a pointer is null"};
  return std::bit_cast<void*>(static_cast<std::uintptr_t>(address));
}

/// The command in one write(). Its structures grow at their ends, so the program's may be shorter or longer
/// than ours.
struct UcmaCommand {
  template <typename Arguments>
  Arguments arguments() const {
    Arguments value{};
    std::memcpy(&value, body.data(), std::min(body.size(), sizeof value));
    return value;
  }

  template <typename Response>
  void respond(std::uint64_t address, const Response& response) const {
    std::memcpy(user_pointer(address), &response, std::min<std::size_t>(header.out, sizeof response));
  }

  CmSession& session() const { return *file.session; }

  CmFile file;
  rdma_ucm_cmd_hdr header{};
  std::span<const std::byte> body;
};

void create_id(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_create_id>();
  const CmId id = command.session().create_id(command.file, abi::PortSpace{given.ps},
                                              abi::QpType{given.qp_type}, given.uid);
  command.respond(given.response, rdma_ucm_create_id_resp{static_cast<std::uint32_t>(id)});
}

void destroy_id(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_destroy_id>();
  command.respond(given.response,
                  rdma_ucm_destroy_id_resp{command.session().destroy_id(command.file, CmId{given.id})});
}

void migrate_id(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_migrate_id>();
  const auto old_descriptor = static_cast<int>(given.fd);
  if (!is_cm_channel(old_descriptor)) throw ErrnoError{EBADF, "the id's old channel is closed"};
  const CmFile old = find_cm_file(old_descriptor);
  if (old.session != command.file.session) throw ErrnoError{ENXIO, "the id's daemon is gone"};
  command.respond(given.response,
                  rdma_ucm_migrate_resp{command.session().migrate_id(old, command.file, CmId{given.id})});
}

void set_option(const UcmaCommand& command) {
  using enum abi::SetCmOption::Option;
  const auto given = command.arguments<rdma_ucm_set_option>();
  const abi::SetCmOption::Option option{given.optname};
  if (given.level != RDMA_OPTION_ID || option > kAckTimeout) throw ErrnoError{ENOSYS, "no such option"};
  const auto read = [&]<typename Value>(Value value) {
    if (given.optlen != sizeof value)
      throw ErrnoError{EINVAL, "optlen must be " + std::to_string(sizeof value) + " for this option"};
    std::memcpy(&value, user_pointer(given.optval), sizeof value);
    return std::uint32_t{value};
  };
  const bool is_byte = option == kTypeOfService || option == kAckTimeout;
  command.session().call(abi::SetCmOption{
      .id = CmId{given.id}, .option = option, .value = is_byte ? read(std::uint8_t{}) : read(unsigned{})});
}

void bind_address(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_bind>();
  // librdmacm uses the commands in this file only if it can bind an AF_IB address. The older commands that it
  // would fall back on lack send-only joins.
  if (is_probe_for_native_addresses(given.addr)) return;
  command.session().call(abi::BindCmId{.id = CmId{given.id}, .address = to_socket_address(given.addr)});
}

void resolve_address(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_resolve_addr>();
  command.session().call(abi::ResolveAddress{
      .id = CmId{given.id},
      .source = given.src_size != 0 ? to_socket_address(given.src_addr) : abi::SocketAddress{},
      .destination = to_socket_address(given.dst_addr),
      .scope = scope_of(given.dst_addr),
      .timeout_ms = given.timeout_ms});
}

void resolve_route(const UcmaCommand& command) {
  command.session().call(abi::ResolveRoute{.id = CmId{command.arguments<rdma_ucm_resolve_route>().id}});
}

void query_id(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_query>();
  const abi::QueryCmId::Reply id = command.session().call(abi::QueryCmId{.id = CmId{given.id}});
  switch (given.option) {
    case RDMA_USER_CM_QUERY_ADDR: return command.respond(given.response, to_kernel_addresses(id));
    case RDMA_USER_CM_QUERY_GID: return command.respond(given.response, to_kernel_gids(id));
    case RDMA_USER_CM_QUERY_PATH: return command.respond(given.response, to_kernel_paths(id));
    default: throw ErrnoError{ENOSYS, "no such query"};
  }
}

void plan_qp_state(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_init_qp_attr>();
  const abi::PlanQpState request{.id = CmId{given.id}, .state = abi::QpState{given.qp_state}};
  command.respond(given.response, to_kernel(command.session().call(request)));
}

void start_listening(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_listen>();
  command.session().call(abi::Listen{.id = CmId{given.id}, .backlog = given.backlog});
}

void start_connection(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_connect>();
  command.session().call(abi::Connect{.id = CmId{given.id}, .parameters = to_parameters(given.conn_param)});
}

void accept_connection(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_accept>();
  command.session().accept(
      {.id = CmId{given.id}, .parameters = to_parameters(given.conn_param)},
      given.conn_param.valid != 0 ? std::optional<std::uint64_t>{given.uid} : std::nullopt);
}

void reject_connection(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_reject>();
  abi::Reject request{
      .id = CmId{given.id}, .reason = given.reason, .parameters = {.private_size = given.private_data_len}};
  std::memcpy(request.parameters.private_data.data(), given.private_data, given.private_data_len);
  command.session().call(request);
}

void notify_established(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_notify>();
  if (given.event != IBV_EVENT_COMM_EST) throw ErrnoError{EINVAL, "the event must be IBV_EVENT_COMM_EST"};
  command.session().call(abi::NotifyEstablished{.id = CmId{given.id}});
}

void end_connection(const UcmaCommand& command) {
  command.session().call(abi::Disconnect{.id = CmId{command.arguments<rdma_ucm_disconnect>().id}});
}

// librdmacm itself sees to it that a send-only member's QP is not attached.
void join_group(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_join_mcast>();
  const abi::CmGroup group = command.session().join(
      {.id = CmId{given.id}, .address = to_socket_address(given.addr).address}, given.uid);
  command.respond(given.response, rdma_ucm_create_id_resp{static_cast<std::uint32_t>(group)});
}

void leave_group(const UcmaCommand& command) {
  const auto given = command.arguments<rdma_ucm_destroy_id>();
  command.respond(given.response,
                  rdma_ucm_destroy_id_resp{command.session().leave(command.file, abi::CmGroup{given.id})});
}

void write_event(const UcmaCommand& command) {
  const auto given = command.arguments<KernelWrittenEvent>();
  command.session().call(abi::WriteCmEvent{.id = CmId{given.id},
                                           .type = abi::CmEventType{given.event},
                                           .status = given.status,
                                           .argument = given.argument});
}

struct UcmaHandler {
  std::uint32_t number;
  /// The function that the program has called, for the log.
  std::string_view function;
  void (*run)(const UcmaCommand&);
};

constexpr std::array<UcmaHandler, 18> kHandlers{{
    {RDMA_USER_CM_CMD_CREATE_ID, "rdma_create_id", create_id},
    {RDMA_USER_CM_CMD_DESTROY_ID, "rdma_destroy_id", destroy_id},
    {RDMA_USER_CM_CMD_MIGRATE_ID, "rdma_migrate_id", migrate_id},
    {RDMA_USER_CM_CMD_SET_OPTION, "rdma_set_option", set_option},
    {RDMA_USER_CM_CMD_BIND, "rdma_bind_addr", bind_address},
    {RDMA_USER_CM_CMD_RESOLVE_ADDR, "rdma_resolve_addr", resolve_address},
    {RDMA_USER_CM_CMD_RESOLVE_ROUTE, "rdma_resolve_route", resolve_route},
    {RDMA_USER_CM_CMD_QUERY, "rdma_cm query", query_id},
    {RDMA_USER_CM_CMD_INIT_QP_ATTR, "rdma_init_qp_attr", plan_qp_state},
    {RDMA_USER_CM_CMD_LISTEN, "rdma_listen", start_listening},
    {RDMA_USER_CM_CMD_CONNECT, "rdma_connect", start_connection},
    {RDMA_USER_CM_CMD_ACCEPT, "rdma_accept", accept_connection},
    {RDMA_USER_CM_CMD_REJECT, "rdma_reject", reject_connection},
    {RDMA_USER_CM_CMD_NOTIFY, "rdma_notify", notify_established},
    {RDMA_USER_CM_CMD_DISCONNECT, "rdma_disconnect", end_connection},
    {RDMA_USER_CM_CMD_JOIN_MCAST, "rdma_join_multicast", join_group},
    {RDMA_USER_CM_CMD_LEAVE_MCAST, "rdma_leave_multicast", leave_group},
    {kWriteCmEventCommand, "rdma_write_cm_event", write_event},
}};

bool await_cm_event(UcmaCommand command) {
  const ChannelReference channel{command.file};
  bool is_delivered = false;
  while (!is_delivered) {
    command.file.descriptor = channel.descriptor();
    std::byte token{};
    // End of file also ends the wait: the daemon is gone, which gives each id a device removal.
    if (recv(command.file.descriptor, &token, sizeof token, MSG_PEEK) < 0 && errno != ECONNRESET)
      return false;
    const int error = errno_from("rdma_get_cm_event", [&] {
      const std::optional<CmSession::Delivery> delivery = command.session().take_event(command.file);
      is_delivered = delivery.has_value();
      if (delivery) command.respond(command.arguments<rdma_ucm_get_event>().response, to_kernel(*delivery));
    });
    if (error != 0) return false;
  }
  return true;
}

bool run_handler(const UcmaCommand& command) {
  if (command.header.cmd == RDMA_USER_CM_CMD_GET_EVENT) return await_cm_event(command);
  const auto* handler = std::ranges::find(kHandlers, command.header.cmd, &UcmaHandler::number);
  if (handler != kHandlers.end()) return errno_from(handler->function, [&] { handler->run(command); }) == 0;
  fail_call("rdma_cm", ENOSYS, "this command is not supported");
  return false;
}

}  // namespace

ssize_t run_cm_command(int descriptor, std::span<const std::byte> written) {
  UcmaCommand command;
  const int error = errno_from("rdma_cm", [&] {
    command.file = find_cm_file(descriptor);
    if (written.size() < sizeof command.header) throw ErrnoError{EINVAL, "a command has no header"};
    std::memcpy(&command.header, written.data(), sizeof command.header);
    command.body = written.subspan(sizeof command.header);
    if (command.body.size() < command.header.in) throw ErrnoError{EINVAL, "a command is cut short"};
  });
  return error == 0 && run_handler(command) ? static_cast<ssize_t>(written.size()) : -1;
}

}  // namespace rocemu::client::ucma
