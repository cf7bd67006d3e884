#include "emulator/daemon/control/query_handler.hpp"

#include <malloc.h>

#include <exception>

#include "emulator/daemon/monitor/json_file.hpp"
#include "emulator/daemon/monitor/reports.hpp"

namespace rocemu::daemon {
namespace {

std::size_t heap_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

bool QueryHandler::serve(const ControlRequest& request) {
  switch (request.type) {
    case abi::RequestType::kListPorts: list_ports(); return true;
    case abi::RequestType::kReport: start_report(decode<abi::Report>(request.body)); return true;
    default: return false;
  }
}

void QueryHandler::list_ports() {
  abi::ListPorts::Reply list{.pkeys = services_.adapters.front().device.port().pkey_table()};
  for (std::uint32_t index = 0; index < services_.adapters.size(); ++index) {
    const device::Device& device = services_.adapters[index].device;
    if (device.is_removed()) continue;
    for (const device::Port& port : device.ports()) {
      abi::PortIdentity& identity =
          list.ports.at(list.count++) = {port.state(), {}, device.guid(), index, port.number};
      device.name().copy(identity.device_name.data(), identity.device_name.size() - 1);
    }
  }
  socket_.reply(list);
}

void QueryHandler::start_report(const abi::Report& request) {
  const auto start = [this, request](std::size_t heap_bytes) {
    socket_.pause();
    services_.schedule(send_report(request, heap_bytes, socket_.lifetime()));
  };
  request.subject == abi::Report::Subject::kStatus ? socket_.run_blocking(heap_in_use, start) : start(0);
}

IncrementalTask QueryHandler::send_report(abi::Report request, std::size_t heap_bytes,
                                          std::weak_ptr<const void> lifetime) {
  if (lifetime.expired()) co_return;
  try {
    const ReportQuery query{request, socket_.client().user, services_, heap_bytes};
    const std::shared_ptr<JsonFile> file = services_.blocking_calls.adopt(socket_.client(), JsonFile{});
    for (const Cost cost : write_report(query, *file)) {
      co_yield cost;
      if (lifetime.expired()) co_return;
    }
    socket_.reply_with_descriptor(file->finish());
  } catch (const std::exception&) {
    socket_.reply_if_throws([] { throw; });
  }
  socket_.resume();
}

}  // namespace rocemu::daemon
