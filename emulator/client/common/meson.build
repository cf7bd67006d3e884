common_sources = files(
  'call_failure.cpp',
  'call_rules.cpp',
  'call_site.cpp',
  'daemon_socket.cpp',
  'process_state.cpp',
  'run_reports.cpp',
  'run_settings.cpp',
  'signal_proof_mutex.cpp',
  'socket_marks.cpp',
  'stock_libraries.cpp',
)
