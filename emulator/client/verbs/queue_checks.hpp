// Introduces QPs and SRQs to the checker, and reports the mistakes that show in their sizes.
#pragma once

#include "emulator/client/verbs/qp.hpp"
#include "emulator/client/verbs/srq.hpp"

namespace rocemu::client::verbs {

// These do nothing while no check is on.
void start_checking(VerbsQp& qp);
void start_checking(VerbsSrq& srq);
/// A post has found the send queue full. The caller holds its mutex.
void check_full_sq(VerbsQp& qp);

}  // namespace rocemu::client::verbs
