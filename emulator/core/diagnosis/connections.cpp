// Why an attempt of rdma_cm has failed, or is getting nowhere.
#include "emulator/abi/names.hpp"
#include "emulator/core/diagnosis/examiner.hpp"
#include "emulator/core/diagnosis/verdicts.hpp"
#include "wire/format.hpp"

namespace rocemu::diagnosis {
namespace {

/// The last thing that a port of ours has done to a message between the two ends, while the id was waiting.
std::optional<Verdict> find_lost_message(const rdmacm::Id& id, Devices devices) {
  const wire::IpAddress peer{id.peer().address};
  const auto is_between = [&](const wire::IpAddress& one, const wire::IpAddress& other) {
    return one == peer && id.local_port()->has_address(other);
  };
  std::optional<Verdict> verdict;
  Time latest = Time::min();
  for (const device::Device* device : devices) {
    for (const device::Port& port : device->ports()) {
      port.drops.for_each([&](const transport::Drop& drop) {
        const bool is_relevant =
            drop.headers.bth.dest_qp == wire::kManagementQp &&
            (is_between(drop.source, drop.destination) || is_between(drop.destination, drop.source)) &&
            drop.last_time >= std::max(latest, device->now() - id.retry_status().max_elapsed);
        if (!is_relevant) return;
        if (const std::optional<Verdict> found =
                judge_drop(*device, port, drop,
                           fmt::format("connection messages from {} to {}", drop.source, drop.destination))) {
          verdict = found;
          latest = drop.last_time;
        }
      });
    }
  }
  return verdict;
}

Incident about(const rdmacm::Id& id, Verdict verdict) {
  return {.kind = Incident::Kind::kConnection,
          .verdict = std::move(verdict),
          .device = id.local_port() != nullptr ? id.local_port()->device_name : "",
          .peer = {id.peer().address},
          .operation = fmt::format("connecting to port {}", id.peer().port),
          .attempts = id.retry_status().attempts};
}

Verdict no_answer(const rdmacm::Id& id) {
  return blame(Cause::kNoAnswer, "the peer's connection manager has not answered{}",
               id.local_port() != nullptr ? arp_advice(*id.local_port()) : "");
}

}  // namespace

std::optional<Incident> Examiner::connection(const rdmacm::Id& id, const abi::CmEvent& event) const {
  Verdict verdict;
  switch (event.type) {
    using enum abi::CmEventType;
    case kAddressError:
    case kRouteError:
      verdict = {Cause::kNoNeighbour, "no device has a route to that address, or nothing answers there"};
      break;
    case kRejected:
      verdict = {Cause::kRejected,
                 fmt::format("the peer rejects the connection with reason {}: {}", event.status,
                             explain(static_cast<wire::RejectReason>(event.status)))};
      break;
    case kUnreachable:
      verdict =
          id.is_datagram() && event.status > 0
              ? Verdict{Cause::kRejected, fmt::format("the peer refuses the lookup: {}",
                                                      explain(static_cast<wire::SidrStatus>(event.status)))}
              : find_lost_message(id, devices_).value_or(no_answer(id));
      break;
    default: return std::nullopt;
  }
  Incident incident = about(id, std::move(verdict));
  incident.status = describe(event.type);
  if (event.type != abi::CmEventType::kUnreachable || event.status > 0) incident.attempts = 0;
  return incident;
}

std::optional<Incident> Examiner::stall(const rdmacm::Id& id) const {
  if (!id.retry_status().is_retrying) return std::nullopt;
  const std::optional<Verdict> verdict = find_lost_message(id, devices_);
  if (!verdict && id.retry_status().attempts == 1) return std::nullopt;
  Incident incident = about(id, verdict.value_or(no_answer(id)));
  incident.kind = Incident::Kind::kStall;
  return incident;
}

}  // namespace rocemu::diagnosis
