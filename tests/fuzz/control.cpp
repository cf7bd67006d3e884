// Control messages, over a real socket into a daemon in this process.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include <random>

#include "emulator/abi/admin.hpp"
#include "emulator/abi/calls.hpp"
#include "emulator/abi/hosts.hpp"
#include "emulator/abi/run.hpp"
#include "emulator/daemon/control/control_request.hpp"
#include "emulator/daemon/daemon.hpp"
#include "tests/fuzz/input.hpp"
#include "tests/support/host.hpp"
#include "tests/support/scripted_link.hpp"

namespace rocemu::fuzz {
namespace {

using namespace abi;

struct RequestLayout {
  RequestType type;
  std::size_t size;
};

template <typename... Requests>
constexpr std::array<RequestLayout, sizeof...(Requests)> kLayoutsOf{
    RequestLayout{Requests::kType, sizeof(Requests)}...};

constexpr auto kLayouts = kLayoutsOf<
    ListPorts, Report, OpenDevice, CloseDevice, GetArena, QueryPort, AllocPd, RegisterMr, CreateChannel,
    CreateCq, CreateSrq, CreateQp, ModifyQp, QueryQp, CreateAh, Destroy, AttachToGroup, DetachFromGroup,
    KillQp, RemoveDevice, OpenTap, SetLink, ReregisterMr, LocateOnDemand, AllocMw, AllocateDeviceMemory,
    ResizeCq, ModerateCq, ResizeSrq, ArmSrq, QuerySrq, OpenXrcDomain, OpenQp, BreakCq, AddRules, ClearRules,
    StartCapture, StopCapture, OpenTrace, MapMr, WatchMr, OpenRuledCalls, JudgeCall, ReportToRun, FinishRun,
    ShowKey, FindDevices, OpenNode, AddDevice, CreateWq, ModifyWq, CreateIndirectionTable, CreateRssQp,
    CreateFlowCounters, ReadFlowCounters, CreateFlow, OpenCmChannel, TakeCmEvent, CreateCmId, DestroyCmId,
    MigrateCmId, SetCmOption, BindCmId, Listen, ResolveAddress, ResolveRoute, QueryCmId, PlanQpState, Connect,
    Accept, Reject, NotifyEstablished, Disconnect, JoinGroup, LeaveGroup, WriteCmEvent>;
static_assert(kLayouts.size() == static_cast<std::size_t>(RequestType::kWriteCmEvent) + 1);

/// Gives the daemon the test's link as its only port, and notes the GUID of the device that gets it.
class ScriptedPort final : public daemon::PortProvider {
 public:
  ScriptedPort(netdev::ScriptedLink& link, std::uint64_t& guid) : link_{link}, guid_{guid} {}

  bool is_wire() const override { return false; }
  void open(const AttachPort& attach, daemon::Poller& /*poller*/,
            const daemon::LiveCapture& /*capture*/) override {
    guid_ = attach(test::Host::config_for(test::Host::network(), 0).port, link_, nullptr).device.guid();
  }

 private:
  netdev::ScriptedLink& link_;
  std::uint64_t& guid_;
};

std::string socket_name() { return "@rocemu-fuzz-" + std::to_string(getpid()); }

/// With no threads and no real randomness, an input has the same effect on every run.
daemon::Daemon::Settings repeatable_settings() {
  return {.control = {.socket_path = socket_name(), .has_helper_threads = false},
          .devices = {.limits = {.max_qp_wr = 64, .max_srq_wr = 64, .max_cqe = 64}, .seed = 1},
          // NOLINTNEXTLINE(bugprone-random-generator-seed): runs are to repeat.
          .random = [random = std::minstd_rand{}]() mutable { return static_cast<std::uint32_t>(random()); }};
}

class ControlSession {
 public:
  ControlSession() {
    const os::UnixAddress address{socket_name()};
    insist(connect(socket_.get(), address.get(), address.size()) == 0 && ftruncate(file_.get(), 8192) == 0,
           "cannot set up");
    create_one_of_each(guid_);
  }

  /// Sends a new request, or one of those before it again, with some words changed.
  void step(Input& input) {
    const RequestLayout layout = kLayouts.at(input.below(kLayouts.size()));
    std::vector<std::uint32_t>& body = bodies_[layout.type];
    body.resize(layout.size / 4);
    for (unsigned count = input.below(8); count > 0; --count) {
      body.at(input.below(std::min<std::size_t>(body.size(), 64))) =
          input.flag() ? input.likely({0, 1, 2, 3, 4, 5, 6, 7, 8, 0x100})
                       : known_.at(input.below(known_.size()));
    }
    const std::size_t size = input.below(32) == 31 ? input.below(layout.size) : layout.size;
    exchange(layout.type, std::as_bytes(std::span{body}).first(size), input.below(4) != 3);
    now_ += input.pause();
  }

 private:
  template <typename Request>
  Request::Reply call(const Request& request) {
    suggest(request);
    return daemon::decode<typename Request::Reply>(exchange(Request::kType, os::bytes_of(request), true));
  }

  template <typename Request>
  void suggest(const Request& request) {
    const auto words = std::bit_cast<std::array<std::uint32_t, sizeof request / 4>>(request);
    bodies_[Request::kType].assign(words.begin(), words.end());
  }

  void create_one_of_each(std::uint64_t guid) {
    known_ = {static_cast<std::uint32_t>(guid), static_cast<std::uint32_t>(guid >> 32U), 0xFFFF'0000};
    call(OpenDevice{.guid = guid});
    const Handle pd = call(AllocPd{}).handle;
    const Handle cq = call(CreateCq{.depth = 4, .channel = call(CreateChannel{}).handle}).handle;
    const auto qp = call(CreateQp{
        .type = QpType::kRc, .pd = pd, .send_cq = cq, .receive_cq = cq, .capacity = {{4, 1}, {4, 1}}});
    call(CreateSrq{.pd = pd, .size = {4, 1}});
    const Handle mr = call(RegisterMr{.pd = pd, .address = 4096, .length = 4096}).handle;
    const CmId id = call(CreateCmId{call(OpenCmChannel{}).channel, PortSpace::kTcp}).id;
    const AddressVector path = test::Host::path_to(0, false);
    const auto mask = transport::required_attributes(QpType::kRc, QpState::kReset, QpState::kInit);
    suggest(ModifyQp{qp.handle, mask, {.state = QpState::kInit, .path = path, .path_mtu = 256}});
    const Handle wq = call(CreateWq{.pd = pd, .cq = cq, .size = {4, 1}}).handle;
    const Handle rss =
        call(CreateRssQp{.pd = pd, .table = call(CreateIndirectionTable{.wqs = {wq}}).handle}).handle;
    suggest(ModifyWq{.wq = wq, .mask = {WqAttribute::kState}, .state = WqState::kReady});
    suggest(CreateFlow{.qp = rss});
    suggest(CreateAh{pd, path});
    suggest(MapMr{.mr = mr, .address = 4096, .length = 4096});
    suggest(ResolveAddress{.id = id, .destination = {path.destination, 1, 1}});
    suggest(BindCmId{id, {path.destination, 1, 1}});
    suggest(OpenTap{.destination = path.destination});
    suggest(KillQp{guid, qp.qpn});
    suggest(BreakCq{{guid, qp.qpn}});
    suggest(SetLink{guid, 1});
    suggest(AddRules{{"drop=50%"}});
  }

  bool has_reply() const {
    pollfd watched{.fd = socket_.get(), .events = POLLIN};
    return poll(&watched, 1, 0) > 0;
  }

  Bytes exchange(RequestType type, Bytes body, bool has_descriptor) {
    constexpr int kMostTurns = 10000;
    const std::array descriptor{type == RequestType::kOpenDevice ? memory_.get() : file_.get()};
    os::send_message(socket_, os::bytes_of(RequestHeader{.type = type}), body,
                     std::span{descriptor}.first(has_descriptor ? 1 : 0));
    for (int turn = 0; turn < 2 || (turn < kMostTurns && !has_reply()); ++turn) {
      link_.inbound = std::exchange(link_.sent, {});
      daemon_.step(now_);
    }
    std::optional<os::ReceivedMessage> reply = os::receive_message(socket_, buffer_);
    insist(reply || errno != EAGAIN, "a request is not answered");
    if (!reply || reply->bytes.empty()) return {};
    if (kept_.size() < 64) std::ranges::move(reply->descriptors, std::back_inserter(kept_));
    const Bytes rest = reply->bytes.subspan(sizeof(ReplyHeader));
    if (daemon::decode<ReplyHeader>(reply->bytes.first(sizeof(ReplyHeader))).error == 0)
      known_.push_back(daemon::decode<std::uint32_t>(rest.first(4)));
    return rest;
  }

  Time now_{};
  netdev::ScriptedLink link_;
  std::uint64_t guid_ = 0;
  daemon::Daemon daemon_{repeatable_settings(), std::make_unique<ScriptedPort>(link_, guid_)};

  os::UniqueFd socket_ = os::open_socket(SOCK_NONBLOCK);
  /// Read-only, since it is this process's own.
  os::UniqueFd memory_{open("/proc/self/mem", O_RDONLY | O_CLOEXEC)};
  os::UniqueFd file_{memfd_create("fuzz", MFD_CLOEXEC)};
  std::vector<os::UniqueFd> kept_;
  std::array<std::byte, kMaxMessageSize> buffer_{};
  std::map<RequestType, std::vector<std::uint32_t>> bodies_;
  /// Handles and the like, from the replies.
  std::vector<std::uint32_t> known_;
};

}  // namespace

void control(Bytes bytes) {
  Input input{bytes};
  ControlSession session;
  while (input.has_more()) session.step(input);
}

}  // namespace rocemu::fuzz
