#include "emulator/client/verbs/rss.hpp"

#include <cstring>
#include <vector>

#include "emulator/abi/errno_error.hpp"
#include "emulator/abi/raw_packet.hpp"
#include "emulator/client/common/text.hpp"
#include "emulator/client/verbs/context_ops.hpp"
#include "emulator/client/verbs/object_table.hpp"
#include "emulator/client/verbs/open_device.hpp"
#include "emulator/client/verbs/pd.hpp"
#include "emulator/client/verbs/verb.hpp"
#include "emulator/client/verbs/wq.hpp"

namespace rocemu::client::verbs {
namespace {

class VerbsIndirectionTable : public ibv_rwq_ind_table {
 public:
  static constexpr abi::ObjectKind kKind = abi::ObjectKind::kIndirectionTable;

  VerbsIndirectionTable(ibv_context* owner, abi::Handle id, std::vector<VerbsWq*> wqs)
      : ibv_rwq_ind_table{.context = owner,
                          .ind_tbl_handle = static_cast<int>(id),
                          .ind_tbl_num = static_cast<int>(id)},
        ucontext{ucontext_of(owner)},
        wqs_{std::move(wqs)} {
    for (VerbsWq* wq : wqs_) ++wq->users;
  }
  VerbsIndirectionTable(const VerbsIndirectionTable&) = delete;
  VerbsIndirectionTable& operator=(const VerbsIndirectionTable&) = delete;
  ~VerbsIndirectionTable() {
    for (VerbsWq* wq : wqs_) --wq->users;
  }

  UserContext& ucontext;

 private:
  std::vector<VerbsWq*> wqs_;
};

void check_rss_attributes(const ibv_qp_init_attr_ex& init) {
  constexpr unsigned kNeeded = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH;
  if (init.qp_type != IBV_QPT_RAW_PACKET)
    throw abi::ErrnoError{EOPNOTSUPP, "only a raw packet QP can have RSS"};
  if ((init.comp_mask & ~unsigned{IBV_QP_INIT_ATTR_CREATE_FLAGS}) != kNeeded)
    throw abi::ErrnoError{EINVAL,
                          "the comp_mask of an RSS QP must have PD, IND_TABLE and RX_HASH, and no more"};
  if (init.comp_mask != kNeeded && init.create_flags != 0)
    throw abi::ErrnoError{EOPNOTSUPP, "an RSS QP takes no create_flags: give them to its WQs"};
  if (init.send_cq != nullptr || init.recv_cq != nullptr || init.srq != nullptr)
    throw abi::ErrnoError{EINVAL, "an RSS QP has no queues, so send_cq, recv_cq and srq must be null"};
  const ibv_rx_hash_conf& hash = init.rx_hash_conf;
  if (hash.rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ)
    throw abi::ErrnoError{EOPNOTSUPP, "rx_hash_function must be IBV_RX_HASH_FUNC_TOEPLITZ"};
  if (hash.rx_hash_key_len != sizeof(abi::ToeplitzKey) || hash.rx_hash_key == nullptr)
    throw abi::ErrnoError{EINVAL, joined("rx_hash_key must have ", sizeof(abi::ToeplitzKey), " bytes")};
  if (hash.rx_hash_fields_mask > abi::kAllHashFields.bits())
    throw abi::ErrnoError{EOPNOTSUPP, "rx_hash_fields_mask has a bit that rss_caps lacks"};
}

}  // namespace

std::unique_ptr<VerbsQp> create_rss_qp(ibv_context* context, const ibv_qp_init_attr_ex& init) {
  check_rss_attributes(init);
  UserContext& ucontext = ucontext_of(context);
  const ibv_qp visible{.context = context,
                       .qp_context = init.qp_context,
                       .pd = &VerbsPd::in_this_process(init.pd),
                       .qp_type = IBV_QPT_RAW_PACKET};
  abi::CreateRssQp request{
      .pd = handle_in<VerbsPd>(ucontext, visible.pd, "pd"),
      .table = handle_in<VerbsIndirectionTable>(ucontext, init.rwq_ind_tbl, "rwq_ind_tbl"),
      .fields = abi::Flags<abi::HashField>::from_bits(
          static_cast<std::uint32_t>(init.rx_hash_conf.rx_hash_fields_mask))};
  std::memcpy(request.key.data(), init.rx_hash_conf.rx_hash_key, request.key.size());
  const abi::CreateRssQp::Reply created = ucontext.call(request);
  return adopt<VerbsQp>(ucontext, created.handle, {request.pd, request.table}, [&] {
    return std::make_unique<VerbsQp>(visible, created, /*signals_every_send=*/false);
  });
}

ibv_rwq_ind_table* create_rwq_ind_table(ibv_context* context, ibv_rwq_ind_table_init_attr* init) {
  return object_from(Verb{"ibv_create_rwq_ind_table", context}, [&] {
    if (init->comp_mask != 0) throw abi::ErrnoError{EINVAL, "comp_mask must be 0"};
    if (init->log_ind_tbl_size > abi::kMaxLogIndirectionEntries) {
      throw abi::ErrnoError{EINVAL, joined("log_ind_tbl_size is ", init->log_ind_tbl_size, ", and at most ",
                                           abi::kMaxLogIndirectionEntries,
                                           ": it is the logarithm of the size, which is a power of two")};
    }
    if (init->ind_tbl == nullptr) throw abi::ErrnoError{EINVAL, "ind_tbl is null"};
    UserContext& ucontext = ucontext_of(context);
    abi::CreateIndirectionTable request{.log_size = init->log_ind_tbl_size};
    const std::size_t size = std::size_t{1} << request.log_size;
    std::vector<VerbsWq*> wqs;
    for (ibv_wq* wq : std::span{init->ind_tbl, size}) {
      request.wqs.at(wqs.size()) = handle_in<VerbsWq>(
          ucontext, wq, joined("of the table's ", size, " entries, ind_tbl[", wqs.size(), ']'));
      wqs.push_back(static_cast<VerbsWq*>(wq));
    }
    const abi::Handle handle = ucontext.call(request).handle;
    return adopt<VerbsIndirectionTable>(ucontext, handle, {}, [&] {
      return std::make_unique<VerbsIndirectionTable>(context, handle, std::move(wqs));
    });
  });
}

int destroy_rwq_ind_table(ibv_rwq_ind_table* table) {
  return destroy_object<VerbsIndirectionTable>("ibv_destroy_rwq_ind_table", table);
}

}  // namespace rocemu::client::verbs
