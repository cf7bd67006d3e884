#include <algorithm>

#include "tools/traffic/requester.hpp"
#include "tools/traffic/roles.hpp"

namespace rocemu::clients::traffic {
namespace {

// rdma_cm's own header leaves this much of a connect request's private data.
constexpr std::size_t kMaxPrivateData = 56;

class TrafficClient {
 public:
  TrafficClient(const Options& options, std::uint16_t port, Workload workload, Quota quota)
      : options_{options},
        quota_{quota},
        local_{options.has("bind") ? std::optional{Address{options.text("bind"), 0}} : std::nullopt},
        remote_{options.text("server"), port},
        timeout_{timeout_from(options)},
        session_{channel_, find_route(channel_, local_, remote_), "server", timeout_},
        shared_{connect_control_qp(std::move(workload))} {}

  void run() {
    session_.share_failure([this] {
      set_up();
      exchange();
    });
  }

 private:
  void establish(rdma_cm_id* id, std::string_view private_data) {
    request_connection(id, std::as_bytes(std::span{private_data}));
    session_.await_event(RDMA_CM_EVENT_ESTABLISHED, "connecting to " + remote_.name());
  }

  SharedResources connect_control_qp(Workload workload) {
    establish(session_.id(), kControlPrivateData);
    const std::uint32_t depth = workload.depth;
    return {session_, std::move(workload), depth, QpDriver::kReceives};
  }

  void set_up() {
    const Workload& workload = shared_.workload;
    Options offer;
    for (const char* name : kWorkloadOptions) {
      if (options_.has(name)) offer.add({name, options_.text(name)});
    }
    if (!workload.is_reliable()) {
      for (std::uint32_t index = 0; index < workload.qps; ++index)
        data_qps_.emplace_back(shared_, index, nullptr);
      offer.add({"qpns", list_qpns(data_qps_)});
    }
    session_.send("workload", offer);

    const Options buffers = session_.receive("buffers");
    const RemoteMemory memory = read_from_peer([&] {
      if (!workload.is_reliable()) connect_data_qps(data_qps_, buffers.text("qpns"));
      const auto key = [&](const char* name) {
        return static_cast<std::uint32_t>(buffers.number(name, {0, UINT32_MAX}));
      };
      return RemoteMemory{buffers.number("pattern"), key("pattern-key"), buffers.number("areas"),
                          key("areas-key")};
    });
    while (data_qps_.size() < workload.qps) {
      OwnedCmId id = find_route(channel_, local_, remote_);
      rdma_cm_id* connecting = id.get();
      data_qps_.emplace_back(shared_, data_qps_.size(), std::move(id));
      establish(connecting, buffers.text("greeting").substr(0, kMaxPrivateData));
    }
    drivers_.reserve(data_qps_.size());
    for (DataQp& data_qp : data_qps_) drivers_.emplace_back(shared_, data_qp, memory, quota_);
  }

  void exchange() {
    const auto start = Clock::now();
    quota_.start();
    for (QpDriver& driver : drivers_) driver.post_what_fits();
    auto unfinished = drivers_.begin();
    session_.pump(
        shared_.cq,
        [this](const ibv_wc& completion) {
          return drivers_.at(wr_id_of(completion).qp_index).complete(completion);
        },
        [this] { std::ranges::for_each(drivers_, &QpDriver::tick); },
        [&] {
          return (unfinished = std::ranges::find_if_not(unfinished, drivers_.end(), &QpDriver::is_done)) ==
                 drivers_.end();
        });
    const std::chrono::duration<double> elapsed = Clock::now() - start;

    session_.send("end", {});
    const Options verdict = session_.receive("verdict");
    shared_.counts.lost = read_from_peer([&] { return verdict.number("lost"); });
    print_report(shared_.counts.report(shared_.workload, elapsed.count()), options_);
  }

  const Options& options_;
  Quota quota_;
  std::optional<Address> local_;
  Address remote_;
  std::chrono::seconds timeout_;
  CmEventChannel channel_;
  Session session_;
  SharedResources shared_;
  // The drivers are declared before the QPs, so that their buffers outlive the QPs.
  std::vector<QpDriver> drivers_;
  std::vector<DataQp> data_qps_;
};

}  // namespace

void run_client(const Options& options, std::uint16_t port) {
  TrafficClient{options, port, Workload{options}, Quota{options}}.run();
}

}  // namespace rocemu::clients::traffic
