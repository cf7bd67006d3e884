#include "emulator/daemon/sysfs/nldev.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "emulator/abi/admin.hpp"
#include "emulator/abi/capabilities.hpp"
#include "emulator/daemon/control/client_identity.hpp"
#include "emulator/daemon/sysfs/resource_table.hpp"
#include "emulator/os/log.hpp"

namespace rocemu::sysfs {
namespace {

using abi::ErrnoError;

/// `RDMA_NLDEV_SYS_ATTR_PRIVILEGED_QKEY_MODE`, which the headers of Linux 6.1 lack.
constexpr int kPrivilegedQkeyMode = RDMA_NLDEV_ATTR_STAT_HWCOUNTER_DYNAMIC + 1;

/// The answer to one request.
class NldevAnswer {
 public:
  NldevAnswer(nlmsghdr& header, const NldevContext& context) : request_{header}, context_{context} {}

  /// Throws `ErrnoError` for a refusal.
  std::vector<Datagram> make() && {
    const unsigned command = RDMA_NL_GET_OP(request_.header().nlmsg_type);
    if (RDMA_NL_GET_CLIENT(request_.header().nlmsg_type) != RDMA_NL_NLDEV) refuse_command();
    if (const auto* kind = std::ranges::find(
            kResourceKinds, command, [](const ResourceKind& each) -> unsigned { return each.command; });
        kind != kResourceKinds.end()) {
      list_resources(*kind);
      return std::move(replies_);
    }
    switch (command) {
      case RDMA_NLDEV_CMD_GET: for_each_device(&NldevAnswer::describe_device); break;
      case RDMA_NLDEV_CMD_RES_GET: for_each_device(&NldevAnswer::summarise_resources); break;
      case RDMA_NLDEV_CMD_PORT_GET: describe_ports(); break;
      case RDMA_NLDEV_CMD_SYS_GET: describe_system(); break;
      case RDMA_NLDEV_CMD_SYS_SET: set_system(); break;
      case RDMA_NLDEV_CMD_STAT_GET:
      case RDMA_NLDEV_CMD_STAT_GET_STATUS: describe_counters(); break;
      case RDMA_NLDEV_CMD_NEWLINK: add_link(); break;
      case RDMA_NLDEV_CMD_DELLINK: delete_link(); break;
      case RDMA_NLDEV_CMD_GET_CHARDEV: refuse_character_device();
      default: refuse_command();
    }
    return std::move(replies_);
  }

 private:
  [[noreturn]] static void refuse_command() {
    throw ErrnoError{EOPNOTSUPP, "rocemu does not emulate this command"};
  }

  // librdmacm turns to sysfs when this fails. Only libibverbs asks for "uverbs", so one is running that the
  // client library has not replaced.
  [[noreturn]] void refuse_character_device() const {
    if (request_.text(RDMA_NLDEV_ATTR_CHARDEV_TYPE) == "uverbs") {
      std::string name;
      std::getline(std::ifstream{fmt::format("/proc/{}/comm", context_.asker.pid)}, name);
      os::log(os::LogLevel::kWarn,
              fmt::format(
                  "{} (process {}) cannot use rocemu's devices, because it calls a libibverbs that cannot be "
                  "replaced, such as one that is linked statically: link with the shared library",
                  name, context_.asker.pid));
    }
    refuse_command();
  }

  void require_operator() const {
    if (!daemon::is_operator(context_.asker.uid))
      throw ErrnoError{EPERM, "only root and the user who started the daemon may change it"};
  }

  /// The ports of the device that the request names.
  std::vector<PortView> named_device(abi::SysfsRefresh refresh = abi::SysfsRefresh::kNames) const {
    const std::uint32_t index = request_.number(RDMA_NLDEV_ATTR_DEV_INDEX);
    std::vector<PortView> ports = context_.daemon.ports(refresh);
    std::erase_if(ports, [&](const PortView& port) { return port.device_index != index; });
    if (ports.empty()) throw ErrnoError{EINVAL, fmt::format("no device has the index {}", index)};
    return ports;
  }

  PortView named_port(abi::SysfsRefresh refresh) const {
    const std::vector<PortView> ports = named_device(refresh);
    const auto found =
        std::ranges::find(ports, request_.number(RDMA_NLDEV_ATTR_PORT_INDEX), &PortView::number);
    if (found == ports.end()) throw ErrnoError{EINVAL, "the device has no such port"};
    return *found;
  }

  NetlinkReply start_reply() const {
    return {request_.header(), request_.header().nlmsg_type, request_.is_dump() ? NLM_F_MULTI : 0};
  }

  template <typename Fill>
  void reply_about(const PortView& device, Fill fill) {
    NetlinkReply reply = start_reply();
    reply.put<std::uint32_t>(RDMA_NLDEV_ATTR_DEV_INDEX, device.device_index);
    reply.put_text(RDMA_NLDEV_ATTR_DEV_NAME, device.name);
    fill(reply);
    replies_.push_back(reply.bytes());
  }

  /// `describe` is given each device's last port, whose number is the count of its ports.
  void for_each_device(void (NldevAnswer::*describe)(const PortView&)) {
    if (!request_.is_dump()) return (this->*describe)(named_device().back());
    const std::vector<PortView> ports = context_.daemon.ports(abi::SysfsRefresh::kNames);
    for (std::size_t index = 0; index < ports.size(); ++index) {
      if (index + 1 == ports.size() || ports[index + 1].guid != ports[index].guid)
        (this->*describe)(ports[index]);
    }
  }

  void describe_device(const PortView& device) {
    reply_about(device, [&](NetlinkReply& reply) {
      reply.put<std::uint32_t>(RDMA_NLDEV_ATTR_PORT_INDEX, device.number);
      reply.put<std::uint64_t>(RDMA_NLDEV_ATTR_CAP_FLAGS, device.capabilities);
      reply.put_text(RDMA_NLDEV_ATTR_FW_VERSION, ROCEMU_VERSION);
      reply.put<std::uint64_t>(RDMA_NLDEV_ATTR_NODE_GUID, device.guid);
      reply.put<std::uint64_t>(RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, device.guid);
      reply.put<std::uint8_t>(RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA);
      reply.put<std::uint8_t>(RDMA_NLDEV_ATTR_DEV_DIM, 0);
      reply.put_text(RDMA_NLDEV_ATTR_DEV_PROTOCOL, "roce");
    });
  }

  void describe_ports() {
    for (const PortView& port :
         request_.is_dump() ? named_device() : std::vector{named_port(abi::SysfsRefresh::kNames)}) {
      reply_about(port, [&](NetlinkReply& reply) {
        reply.put<std::uint32_t>(RDMA_NLDEV_ATTR_PORT_INDEX, port.number);
        reply.put<std::uint8_t>(RDMA_NLDEV_ATTR_PORT_STATE, port.is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
        reply.put<std::uint8_t>(RDMA_NLDEV_ATTR_PORT_PHYS_STATE, abi::physical_state(port.is_up));
        if (const std::optional<int> index = context_.interfaces.index_of(port.interface)) {
          reply.put<int>(RDMA_NLDEV_ATTR_NDEV_INDEX, *index);
          reply.put_text(RDMA_NLDEV_ATTR_NDEV_NAME, port.interface);
        }
      });
    }
  }

  void describe_system() {
    NetlinkReply reply = start_reply();
    reply.put<std::uint8_t>(RDMA_NLDEV_SYS_ATTR_NETNS_MODE, 1);
    reply.put<std::uint8_t>(RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, 1);
    // Any user may give a QP a controlled Q_Key here, which Linux allows only in this mode.
    reply.put<std::uint8_t>(kPrivilegedQkeyMode, 1);
    replies_.push_back(reply.bytes());
  }

  void set_system() const {
    require_operator();
    if (!request_.has(RDMA_NLDEV_SYS_ATTR_NETNS_MODE) || request_.byte(RDMA_NLDEV_SYS_ATTR_NETNS_MODE) != 1)
      throw ErrnoError{EOPNOTSUPP, "only `netns shared` can be set: --nodes gives each host its own devices"};
  }

  // As with soft-RoCE, counters cannot be bound to QPs or MRs, so those lists are empty.
  void describe_counters() {
    if (request_.has(RDMA_NLDEV_ATTR_STAT_RES)) {
      if (!request_.is_dump()) refuse_command();
      return;
    }
    const PortView port = named_port(abi::SysfsRefresh::kContents);
    reply_about(port, [&](NetlinkReply& reply) {
      reply.put<std::uint32_t>(RDMA_NLDEV_ATTR_PORT_INDEX, port.number);
      reply.nest(RDMA_NLDEV_ATTR_STAT_HWCOUNTERS, [&] {
        for (const auto& counter : port.counters) {
          // There is no room for these in one message. sysfs has them.
          if (counter.first.starts_with("drop_") || counter.first.starts_with("cm_")) continue;
          reply.nest(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY, [&] {
            reply.put_text(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, counter.first);
            reply.put<std::uint64_t>(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, counter.second);
          });
        }
      });
    });
  }

  ResourceTable resources_of(const PortView& last_port) const {
    os::ControlClient daemon = context_.daemon.connect();
    return {read_report(daemon, {.subject = abi::Report::Subject::kResources, .guid = last_port.guid}),
            last_port.number, context_.asker.uid};
  }

  void summarise_resources(const PortView& device) {
    const ResourceTable resources = resources_of(device);
    reply_about(device, [&](NetlinkReply& reply) {
      reply.nest(RDMA_NLDEV_ATTR_RES_SUMMARY, [&] {
        for (const ResourceKind& kind : kResourceKinds) {
          reply.nest(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY, [&] {
            reply.put_text(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME, std::string{kind.name});
            reply.put<std::uint64_t>(RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR, resources.all(kind).size());
          });
        }
      });
    });
  }

  void list_resources(const ResourceKind& kind) {
    const PortView device = named_device().back();
    const ResourceTable resources = resources_of(device);
    const std::uint32_t port =
        request_.has(RDMA_NLDEV_ATTR_PORT_INDEX) ? request_.number(RDMA_NLDEV_ATTR_PORT_INDEX) : 0;
    for (const Json& resource : resources.all(kind)) {
      if (port != 0 && resource.value("port", port) != port) continue;
      if (!request_.is_dump() && resource.at("number") != request_.number(kind.number)) continue;
      reply_about(device, [&](NetlinkReply& reply) {
        const auto describe = [&] { resources.describe(kind, resource, reply); };
        request_.is_dump() ? reply.nest(kind.table, [&] { reply.nest(kind.entry, describe); }) : describe();
      });
    }
    if (!request_.is_dump() && replies_.empty()) throw ErrnoError{ENOENT, "the device has no such object"};
  }

  void add_link() const {
    require_operator();
    const std::string name = request_.text(RDMA_NLDEV_ATTR_DEV_NAME);
    const std::string interface = request_.text(RDMA_NLDEV_ATTR_NDEV_NAME);
    if (const std::string type = request_.text(RDMA_NLDEV_ATTR_LINK_TYPE); type != "rxe")
      throw ErrnoError{EINVAL, fmt::format("the type is '{}', and rocemu stands in only for rxe", type)};
    if (const std::string_view fault = abi::fault_in_name(name); !fault.empty())
      throw ErrnoError{EINVAL, fmt::format("the name '{}' {}", name, fault)};
    const std::optional<int> index = context_.interfaces.index_of(interface);
    if (!index) throw ErrnoError{ENODEV, fmt::format("there is no interface '{}'", interface)};

    abi::AddDevice device{.view = context_.daemon.view(),
                          .name = abi::field_with<abi::Name>(name),
                          .interface = abi::field_with<abi::InterfaceName>(interface)};
    std::vector<wire::IpAddress> addresses = context_.interfaces.addresses_of(*index);
    if (!addresses.empty() && std::ranges::all_of(addresses, &wire::IpAddress::is_link_local))
      os::log(
          os::LogLevel::kWarn,
          fmt::format("{} has only a link-local address, and {} will not follow it: give the interface its "
                      "addresses before `rdma link add`",
                      interface, name));
    addresses.resize(device.addresses.size());
    std::ranges::transform(addresses, device.addresses.begin(), &wire::IpAddress::gid);
    context_.daemon.connect().call(device);
  }

  void delete_link() const {
    require_operator();
    context_.daemon.connect().call(abi::RemoveDevice{named_device().front().guid});
  }

  NetlinkRequest request_;
  const NldevContext& context_;
  std::vector<Datagram> replies_;
};

/// An error of zero acknowledges. The reason goes where the kernel puts its own, and `rdma` prints it.
Datagram outcome_of(const nlmsghdr& request, int error, std::string reason) {
  constexpr std::size_t kLongestReason = 512;
  NetlinkReply reply{request, NLMSG_ERROR, NLM_F_CAPPED | (error != 0 ? NLM_F_ACK_TLVS : 0)};
  reply.append(nlmsgerr{.error = -error, .msg = request});
  reason.resize(std::min(reason.size(), kLongestReason));
  if (error != 0) reply.put_text(NLMSGERR_ATTR_MSG, reason);
  return reply.bytes();
}

Datagram end_of_dump(const nlmsghdr& request) {
  NetlinkReply reply{request, NLMSG_DONE, NLM_F_MULTI};
  reply.append(0);
  return reply.bytes();
}

}  // namespace

std::deque<Datagram> answer_netlink(Datagram requests, const NldevContext& context) {
  std::deque<Datagram> replies;
  auto left = static_cast<int>(requests.size());
  for (auto* header = reinterpret_cast<nlmsghdr*>(requests.data());
       nlmsg_ok(header, left) != 0 && std::cmp_less_equal(header->nlmsg_len, left);
       header = nlmsg_next(header, &left)) {
    if ((header->nlmsg_flags & NLM_F_REQUEST) == 0 || header->nlmsg_type < NLMSG_MIN_TYPE) continue;
    try {
      std::ranges::move(NldevAnswer{*header, context}.make(), std::back_inserter(replies));
      if ((header->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP) {
        replies.push_back(end_of_dump(*header));
      } else if ((header->nlmsg_flags & NLM_F_ACK) != 0) {
        replies.push_back(outcome_of(*header, 0, ""));
      }
    } catch (const ErrnoError& refusal) {
      replies.push_back(outcome_of(*header, refusal.error(), refusal.what()));
    }
  }
  return replies;
}

}  // namespace rocemu::sysfs
