#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "tools/traffic/responder.hpp"
#include "tools/traffic/roles.hpp"

namespace rocemu::clients::traffic {
namespace {

CmEvent await_client(CmChannel& channel) {
  for (;; await_readable({channel.descriptor()}, Clock::time_point::max())) {
    std::optional<CmEvent> event = channel.next_event();
    if (!event) continue;
    if (!event->request) throw std::runtime_error{"waiting for a client: " + event->failure()};
    if (carries_greeting(*event, kGreeting)) return std::move(*event);
    rdma_reject(event->id, nullptr, 0);
    throw std::runtime_error{"the program that connected is not a rocemu-traffic client of this version"};
  }
}

class Server {
 public:
  Server(Session& session, const Workload& workload)
      : session_{session},
        ground_{session, workload, 1, workload.server_receives()},
        areas_{session.domain(), workload.qps * workload.area_size(), access_for(workload)} {
    // The responders refer to the QPs, so neither vector may reallocate.
    lanes_.reserve(workload.qps);
    responders_.reserve(workload.qps);
  }

  void set_up(const Options& offer) {
    // The random token keeps another client's connect requests out of this run.
    const std::string greeting = fmt::format("lane {:08x}", std::random_device{}());
    Options buffers{{"greeting", greeting},
                    {"pattern", std::to_string(ground_.pattern.address())},
                    {"pattern-key", std::to_string(ground_.pattern.rkey())},
                    {"areas", std::to_string(areas_.address())},
                    {"areas-key", std::to_string(areas_.rkey())}};
    const Workload& workload = ground_.workload;
    if (!workload.is_reliable()) {
      for (std::uint32_t index = 0; index < workload.qps; ++index)
        lanes_.emplace_back(ground_, index, nullptr);
      read_from_peer([&] { aim_lanes(lanes_, offer.text("qpns")); });
      for (Lane& lane : lanes_) add_responder(lane);
      buffers.add({"qpns", list_qpns(lanes_)});
    }
    session_.admit(greeting);
    session_.send("buffers", buffers);
    while (lanes_.size() < workload.qps) {
      CmEvent request = session_.await_event(RDMA_CM_EVENT_CONNECT_REQUEST, "waiting for the client's QPs");
      add_responder(lanes_.emplace_back(ground_, lanes_.size(), std::move(request.request)));
      accept_connection(request, {});
    }
  }

  void exchange(const Options& options) {
    const auto start = Clock::now();
    session_.pump(
        ground_.cq,
        [this](const ibv_wc& completion) {
          return responders_.at(work_id_of(completion).lane).complete(completion);
        },
        [] {}, [this] { return session_.has_message(); });
    const std::chrono::duration<double> elapsed = Clock::now() - start;

    session_.receive("end");
    for (const Responder& responder : responders_) responder.verify_final_word();
    if (ground_.tally.lost > 0 && !ground_.workload.allows_loss) {
      throw std::runtime_error{
          fmt::format("lost messages: {}; --allow-loss accepts that", ground_.tally.lost)};
    }
    session_.send("verdict", {{"lost", std::to_string(ground_.tally.lost)}});
    session_.await_delivery();
    print_report(ground_.tally.report(ground_.workload, elapsed.count()), options);
  }

 private:
  /// A device without atomics may refuse the right to them.
  static unsigned access_for(const Workload& workload) {
    const bool has_atomics = std::ranges::any_of(workload.mix, &Operation::is_atomic);
    return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | (has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  }

  void add_responder(Lane& lane) {
    responders_.emplace_back(ground_, lane, areas_.slot(lane.index(), ground_.workload.area_size()));
  }

  Session& session_;
  Ground ground_;
  RegisteredMemory areas_;
  // The responders are declared before the QPs, so that their buffers outlive the QPs.
  std::vector<Responder> responders_;
  std::vector<Lane> lanes_;
};

}  // namespace

void run_server(const Options& options, std::uint16_t port) {
  const Address local{options.text("bind", "::"), port};
  const auto patience = patience_from(options);
  CmChannel channel;
  const CmId listener = channel.listen(local);
  CmEvent request = await_client(channel);
  Session session{channel, std::move(request.request), "client", patience};
  accept_connection(request, {});

  // The server outlives a failure, or the client would see its QPs go before it heard why.
  std::optional<Server> server;
  session.share_failure([&] {
    const Options offer = session.receive("workload");
    server.emplace(session, read_from_peer([&] { return Workload{offer}; }));
    server->set_up(offer);
    server->exchange(options);
  });
}

}  // namespace rocemu::clients::traffic
