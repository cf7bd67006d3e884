// Receive-side scaling (RSS): indirection tables, and the QPs that spread frames over one.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "emulator/client/verbs/qp.hpp"

namespace rocemu::client::verbs {

std::unique_ptr<VerbsQp> create_rss_qp(ibv_context* context, const ibv_qp_init_attr_ex& init);

}  // namespace rocemu::client::verbs
