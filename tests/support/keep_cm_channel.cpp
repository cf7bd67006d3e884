// A preload for rping, which destroys its event channel just before it exits, and does not stop the thread
// that reads it. If that thread is between two calls of rdma_get_cm_event, its next one fails with EBADF, on
// any device, and rping exits with 255. Here the channel lasts until the process ends.
#include <rdma/rdma_cma.h>

[[gnu::visibility("default")]] void rdma_destroy_event_channel(rdma_event_channel* /*channel*/) {}
