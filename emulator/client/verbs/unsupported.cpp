// The verbs that this device lacks. Each must still be defined, or the real libibverbs would be handed
// one of our objects.
//
// They are declared with no header, and without the arguments that they ignore. That also serves the
// ones that are newer than the header which the library is built with.
#include <cerrno>
#include <string_view>

#include "emulator/client/common/call_failure.hpp"

namespace {

int as_errno(std::string_view verb) { return rocemu::client::fail_call(verb, EOPNOTSUPP, "not supported"); }

/// Programs call some verbs only to learn whether the device has them, as librdmacm does for every
/// connection.
int as_probe(std::string_view verb) { return rocemu::client::fail_probe(verb, EOPNOTSUPP, "not supported"); }

int as_minus_one(std::string_view verb) {
  as_errno(verb);
  return -1;
}

void* as_null(std::string_view verb) {
  as_errno(verb);
  return nullptr;
}

}  // namespace

extern "C" {

int ibv_query_ece() { return as_probe(__func__); }
int ibv_set_ece() { return as_probe(__func__); }
int ibv_query_port_speed() { return as_probe(__func__); }
int ibv_resolve_eth_l2_from_gid() { return -as_errno(__func__); }
/// Zero promises no order. Only the last byte of a write is sure to land last.
int ibv_query_qp_data_in_order() { return 0; }

int ibv_dm_export_dmabuf_fd() { return as_minus_one(__func__); }
void* ibv_alloc_dmah() { return as_null(__func__); }
int ibv_dealloc_dmah() { return as_errno(__func__); }

void* ibv_import_device() { return as_null(__func__); }
void* ibv_import_pd() { return as_null(__func__); }
void* ibv_import_mr() { return as_null(__func__); }
void* ibv_import_dm() { return as_null(__func__); }
void ibv_unimport_pd() { as_errno(__func__); }
void ibv_unimport_mr() { as_errno(__func__); }
void ibv_unimport_dm() { as_errno(__func__); }

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
int _ibv_query_comp_cntr_caps() { return as_probe(__func__); }
void* ibv_create_comp_cntr() { return as_null(__func__); }
int ibv_destroy_comp_cntr() { return as_errno(__func__); }
int ibv_qp_attach_comp_cntr() { return as_errno(__func__); }
int ibv_set_comp_cntr() { return as_errno(__func__); }
int ibv_set_err_comp_cntr() { return as_errno(__func__); }
int ibv_inc_comp_cntr() { return as_errno(__func__); }
int ibv_inc_err_comp_cntr() { return as_errno(__func__); }
int ibv_read_comp_cntr() { return as_errno(__func__); }
int ibv_read_err_comp_cntr() { return as_errno(__func__); }
}
