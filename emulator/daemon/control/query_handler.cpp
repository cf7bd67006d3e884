#include "emulator/daemon/control/query_handler.hpp"

#include <malloc.h>

#include <exception>

#include "emulator/daemon/device_lookup.hpp"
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
    case abi::RequestType::kListPorts: list_ports(decode<abi::ListPorts>(request.body)); return true;
    case abi::RequestType::kFindDevices: find_devices(decode<abi::FindDevices>(request.body)); return true;
    case abi::RequestType::kReport: start_report(decode<abi::Report>(request.body)); return true;
    default: return false;
  }
}

void QueryHandler::list_ports(const abi::ListPorts& request) {
  const device::DeviceView view = view_of(services_.adapters, abi::text_in(request.view));
  const device::Device& first = services_.adapters.front().device;
  abi::ListPorts::Reply list{.limits = first.limits(), .pkeys = first.port().pkey_table()};
  for (std::uint32_t index = 0; index < services_.adapters.size(); ++index) {
    const Adapter& adapter = services_.adapters[index];
    for (const device::Port& port : adapter.device.ports()) {
      if (port.is_removed() || !view.has(port)) continue;
      list.ports.at(list.count++) = {
          port.state(),
          abi::field_with<abi::Name>(name_in(services_.adapters, view, adapter)),
          port.guid(),
          index,
          port.number,
          pci_address_of(adapter.spec, index),
          adapter.spec.numa_node,
          static_cast<std::uint16_t>(services_.cluster->hosts().contains(port.node))};
    }
  }
  socket_.reply(list);
}

void QueryHandler::find_devices(const abi::FindDevices& request) {
  const std::string_view name = abi::text_in(request.name);
  const Cluster::Hosts& hosts = services_.cluster->hosts();
  const Adapters& adapters = services_.adapters;
  const device::DeviceView view =
      hosts.contains(name) ? device::DeviceView{.node = std::string{name}}
                           : look_up(adapters, name, view_of(adapters, abi::text_in(request.view)).node);
  abi::FindDevices::Reply reply{
      .view = abi::field_with<abi::Selector>(view.device.empty() ? view.node : view.device),
      .node = abi::field_with<abi::Name>(view.node),
      .has_namespaces = hosts.contains(view.node) ? 1U : 0U};
  for (const Adapter* adapter : devices_in(adapters, view))
    reply.guids.at(reply.count++) = adapter->device.guid();
  socket_.reply(reply);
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
