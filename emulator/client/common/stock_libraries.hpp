// The system's own libibverbs and librdmacm, for the few functions that this library passes on to them.
#pragma once

namespace rocemu::client {

/// `soname` is such as "librdmacm.so.1". Ends the process, as the loader would, if the function is nowhere.
void* find_stock_function(const char* soname, const char* name, const char* version);

}  // namespace rocemu::client
