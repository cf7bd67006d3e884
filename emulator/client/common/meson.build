common_sources = files(
  'call_failure.cpp',
  'daemon_socket.cpp',
  'process_state.cpp',
  'signal_proof_mutex.cpp',
  'stock_libraries.cpp',
)
