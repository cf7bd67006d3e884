// A library that is opened with RTLD_DEEPBIND takes its symbols from its own dependencies first, and so would
// get the stock libibverbs in place of this library.
#pragma once

namespace rocemu::client::interpose {

using Dlopen = void* (*)(const char*, int);

/// Opens a library as dlopen() would for the code at `caller`. The imports of everything that this loads are
/// then pointed at this library, where it has such a function. All other symbols stay bound as the program
/// has asked.
void* open_and_rebind(Dlopen real_dlopen, const char* path, int flags, const void* caller);

}  // namespace rocemu::client::interpose
