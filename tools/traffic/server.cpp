#include <fmt/core.h>

#include <algorithm>

#include "emulator/os/random.hpp"
#include "tools/traffic/responder.hpp"
#include "tools/traffic/roles.hpp"

namespace rocemu::clients::traffic {
namespace {

AckedCmEvent await_client(CmEventChannel& channel) {
  for (;; await_readable({channel.descriptor()}, Clock::time_point::max())) {
    std::optional<AckedCmEvent> event = channel.next_event();
    if (!event) continue;
    if (!event->request) throw std::runtime_error{"waiting for a client: " + event->failure()};
    if (has_private_data(*event, kControlPrivateData)) return std::move(*event);
    rdma_reject(event->id, nullptr, 0);
    throw std::runtime_error{"the program that connected is not a rocemu-traffic client of this version"};
  }
}

class TrafficServer {
 public:
  TrafficServer(Session& session, const Workload& workload)
      : session_{session},
        shared_{session, workload, 1, workload.server_receives()},
        areas_{session.pd(), workload.qps * workload.area_size(), access_for(workload)} {
    // The verifiers refer to the QPs, so neither vector may reallocate.
    data_qps_.reserve(workload.qps);
    verifiers_.reserve(workload.qps);
  }

  void set_up(const Options& offer) {
    // The random token keeps another client's connect requests out of this run.
    const std::string private_data = fmt::format("data {:08x}", os::random_word());
    Options buffers{{"greeting", private_data},
                    {"pattern", std::to_string(shared_.pattern.address())},
                    {"pattern-key", std::to_string(shared_.pattern.rkey())},
                    {"areas", std::to_string(areas_.address())},
                    {"areas-key", std::to_string(areas_.rkey())}};
    const Workload& workload = shared_.workload;
    if (!workload.is_reliable()) {
      for (std::uint32_t index = 0; index < workload.qps; ++index)
        data_qps_.emplace_back(shared_, index, nullptr);
      read_from_peer([&] { connect_data_qps(data_qps_, offer.text("qpns")); });
      for (DataQp& data_qp : data_qps_) add_verifier(data_qp);
      buffers.add({"qpns", list_qpns(data_qps_)});
    }
    session_.admit(private_data);
    session_.send("buffers", buffers);
    while (data_qps_.size() < workload.qps) {
      AckedCmEvent request =
          session_.await_event(RDMA_CM_EVENT_CONNECT_REQUEST, "waiting for the client's QPs");
      add_verifier(data_qps_.emplace_back(shared_, data_qps_.size(), std::move(request.request)));
      accept_connection(request, {});
    }
  }

  void exchange(const Options& options) {
    const auto start = Clock::now();
    session_.pump(
        shared_.cq,
        [this](const ibv_wc& completion) {
          return verifiers_.at(wr_id_of(completion).qp_index).complete(completion);
        },
        [] {}, [this] { return session_.has_message(); });
    const std::chrono::duration<double> elapsed = Clock::now() - start;

    session_.receive("end");
    for (const QpVerifier& verifier : verifiers_) verifier.verify_final_word();
    if (shared_.counts.lost > 0 && !shared_.workload.allows_loss) {
      throw std::runtime_error{
          fmt::format("lost messages: {}; --allow-loss accepts that", shared_.counts.lost)};
    }
    session_.send("verdict", {{"lost", std::to_string(shared_.counts.lost)}});
    session_.await_delivery();
    print_report(shared_.counts.report(shared_.workload, elapsed.count()), options);
  }

 private:
  /// A device without atomics may refuse the right to them.
  static unsigned access_for(const Workload& workload) {
    const bool has_atomics = std::ranges::any_of(workload.mix, &WorkloadOp::is_atomic);
    return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | (has_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  }

  void add_verifier(DataQp& data_qp) {
    verifiers_.emplace_back(shared_, data_qp, areas_.slot(data_qp.index(), shared_.workload.area_size()));
  }

  Session& session_;
  SharedResources shared_;
  RegisteredMemory areas_;
  // The verifiers are declared before the QPs, so that their buffers outlive the QPs.
  std::vector<QpVerifier> verifiers_;
  std::vector<DataQp> data_qps_;
};

}  // namespace

void run_server(const Options& options, std::uint16_t port) {
  const Address local{options.text("bind", "::"), port};
  const auto timeout = timeout_from(options);
  CmEventChannel channel;
  const OwnedCmId listener = channel.listen(local);
  AckedCmEvent request = await_client(channel);
  Session session{channel, std::move(request.request), "client", timeout};
  accept_connection(request, {});

  // The server outlives a failure, or the client would see its QPs go before it heard why.
  std::optional<TrafficServer> server;
  session.share_failure([&] {
    const Options offer = session.receive("workload");
    server.emplace(session, read_from_peer([&] { return Workload{offer}; }));
    server->set_up(offer);
    server->exchange(options);
  });
}

}  // namespace rocemu::clients::traffic
