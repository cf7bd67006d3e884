#include <algorithm>

#include "tools/traffic/requester.hpp"
#include "tools/traffic/roles.hpp"

namespace rocemu::clients::traffic {
namespace {

// rdma_cm's own header leaves this much of a connect request's private data.
constexpr std::size_t kLongestGreeting = 56;

class Client {
 public:
  Client(const Options& options, std::uint16_t port, Workload workload, Quota quota)
      : options_{options},
        quota_{quota},
        local_{options.has("bind") ? std::optional{Address{options.text("bind"), 0}} : std::nullopt},
        remote_{options.text("server"), port},
        patience_{patience_from(options)},
        session_{channel_, find_route(channel_, local_, remote_), "server", patience_},
        ground_{greet(std::move(workload))} {}

  void run() {
    session_.share_failure([this] {
      set_up();
      exchange();
    });
  }

 private:
  void establish(rdma_cm_id* id, std::string_view greeting) {
    request_connection(id, std::as_bytes(std::span{greeting}));
    session_.await_event(RDMA_CM_EVENT_ESTABLISHED, "connecting to " + remote_.name());
  }

  Ground greet(Workload workload) {
    establish(session_.id(), kGreeting);
    const std::uint32_t depth = workload.depth;
    return {session_, std::move(workload), depth, Requester::kReceives};
  }

  void set_up() {
    const Workload& workload = ground_.workload;
    Options offer;
    for (const char* name : kWorkloadOptions) {
      if (options_.has(name)) offer.add({name, options_.text(name)});
    }
    if (!workload.is_reliable()) {
      for (std::uint32_t index = 0; index < workload.qps; ++index)
        lanes_.emplace_back(ground_, index, nullptr);
      offer.add({"qpns", list_qpns(lanes_)});
    }
    session_.send("workload", offer);

    const Options buffers = session_.receive("buffers");
    const RemoteMemory memory = read_from_peer([&] {
      if (!workload.is_reliable()) aim_lanes(lanes_, buffers.text("qpns"));
      const auto key = [&](const char* name) {
        return static_cast<std::uint32_t>(buffers.number(name, {0, UINT32_MAX}));
      };
      return RemoteMemory{buffers.number("pattern"), key("pattern-key"), buffers.number("areas"),
                          key("areas-key")};
    });
    while (lanes_.size() < workload.qps) {
      CmId id = find_route(channel_, local_, remote_);
      rdma_cm_id* connecting = id.get();
      lanes_.emplace_back(ground_, lanes_.size(), std::move(id));
      establish(connecting, buffers.text("greeting").substr(0, kLongestGreeting));
    }
    requesters_.reserve(lanes_.size());
    for (Lane& lane : lanes_) requesters_.emplace_back(ground_, lane, memory, quota_);
  }

  void exchange() {
    const auto start = Clock::now();
    quota_.start();
    for (Requester& requester : requesters_) requester.post_what_fits();
    auto unfinished = requesters_.begin();
    session_.pump(
        ground_.cq,
        [this](const ibv_wc& completion) {
          return requesters_.at(work_id_of(completion).lane).complete(completion);
        },
        [this] { std::ranges::for_each(requesters_, &Requester::tick); },
        [&] {
          return (unfinished = std::ranges::find_if_not(unfinished, requesters_.end(),
                                                        &Requester::is_done)) == requesters_.end();
        });
    const std::chrono::duration<double> elapsed = Clock::now() - start;

    session_.send("end", {});
    const Options verdict = session_.receive("verdict");
    ground_.tally.lost = read_from_peer([&] { return verdict.number("lost"); });
    print_report(ground_.tally.report(ground_.workload, elapsed.count()), options_);
  }

  const Options& options_;
  Quota quota_;
  std::optional<Address> local_;
  Address remote_;
  std::chrono::seconds patience_;
  CmChannel channel_;
  Session session_;
  Ground ground_;
  // The requesters are declared before the QPs, so that their buffers outlive the QPs.
  std::vector<Requester> requesters_;
  std::vector<Lane> lanes_;
};

}  // namespace

void run_client(const Options& options, std::uint16_t port) {
  Client{options, port, Workload{options}, Quota{options}}.run();
}

}  // namespace rocemu::clients::traffic
