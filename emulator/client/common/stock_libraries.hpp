// The system's own libibverbs and librdmacm, for the few functions that this library passes on to them.
#pragma once

namespace rocemu::client {

/// Finds a versioned function in a library such as "librdmacm.so.1". If there is none, it ends the process,
/// as the loader would.
void* find_stock_function(const char* soname, const char* name, const char* version);

}  // namespace rocemu::client
