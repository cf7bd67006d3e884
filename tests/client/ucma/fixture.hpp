// For tests on the stock librdmacm. They run under `rocemu run`, like any other program.
#pragma once

#include <rdma/rdma_cma.h>

#include <optional>

#include "tests/support/test.hpp"
#include "tests/support/waiting.hpp"
#include "tools/common/plain_verbs.hpp"

namespace rocemu::test {

using clients::check;

inline constexpr const char* kFirst = "127.77.0.1";
inline constexpr const char* kSecond = "127.77.0.2";

/// The errno of a call that returns zero or -1.
inline int error_of(int result) { return result == 0 ? 0 : errno; }

struct Address {
  Address(const std::string& host, std::uint16_t port = 0);
  sockaddr* get() const { return reinterpret_cast<sockaddr*>(&storage); }
  mutable sockaddr_storage storage{};
};

std::string host_of(const sockaddr* address);

/// A copy of an event that has been acknowledged.
struct Event : rdma_cm_event {
  std::string private_data;
};

struct Channel {
  /// Waits for the next event.
  Event next() const;
  Event expect(rdma_cm_event_type type, int status = 0) const;
  bool has_event() const { return is_readable(get()->fd); }
  rdma_event_channel* get() const { return owned.get(); }

  std::unique_ptr<rdma_event_channel, decltype(&rdma_destroy_event_channel)> owned{
      rdma_create_event_channel(), rdma_destroy_event_channel};
};

/// An id, with a QP and a registered buffer once it has asked for them.
class Id {
 public:
  explicit Id(const Channel& channel, rdma_port_space port_space = RDMA_PS_TCP);
  /// Takes the id that a request has brought.
  explicit Id(rdma_cm_id* id) : id_{id} {}
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;
  ~Id();

  rdma_cm_id* get() const { return id_; }
  rdma_cm_id* operator->() const { return id_; }
  std::uint16_t port() const { return be16toh(rdma_get_src_port(id_)); }
  std::string device() const { return id_->verbs != nullptr ? id_->verbs->device->name : ""; }

  // These return an errno.
  int bind(const Address& address) const { return error_of(rdma_bind_addr(id_, address.get())); }
  int connect(const std::string& private_data = "", rdma_conn_param parameters = {}) const;
  int accept(const std::string& private_data = "", rdma_conn_param parameters = {}) const;
  template <typename Value>
  int set(int option, Value value) const {
    return error_of(rdma_set_option(id_, RDMA_OPTION_ID, option, &value, sizeof value));
  }

  void listen(const Address& address, int backlog = 0) const;
  /// Resolves both the address and the route.
  void resolve(const Channel& channel, const Address& destination,
               const std::optional<Address>& source = {}) const;
  void create_qp();
  ibv_qp_attr query_qp() const;

  void post_receive();
  /// A datagram needs `destination`.
  void send(const std::string& text, const rdma_ud_param* destination = nullptr);
  std::string await_text() const;

 private:
  rdma_cm_id* id_ = nullptr;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(256);
  clients::Owned<ibv_mr> mr_;
};

/// A listener on the first device, and a caller on the second that has a QP and a route to it.
struct ListenerAndCaller {
  explicit ListenerAndCaller(rdma_port_space port_space = RDMA_PS_TCP);

  /// Takes the request into `callee`, which gets a QP.
  Event take_request();
  void establish();

  Channel server;
  Channel client;
  Id listener;
  std::optional<Id> caller;
  std::optional<Id> callee;
};

/// Over all devices.
std::uint64_t counter(const std::string& name);
/// Runs the rocemu command that has started the tests, and returns its exit status.
int run_rocemu(const std::string& arguments);

}  // namespace rocemu::test

template <>
struct Catch::StringMaker<rdma_cm_event_type> {
  static std::string convert(rdma_cm_event_type type) { return rdma_event_str(type); }
};
