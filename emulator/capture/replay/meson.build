replay_lib = static_library(
  'replay',
  [
    'bare_qp.cpp',
    'host_memory.cpp',
    'message_files.cpp',
    'replayer.cpp',
    'rewriter.cpp',
    'shadow_requester.cpp',
    'shadow_responder.cpp',
  ],
  dependencies: [analysis_dep, transport_dep],
)
replay_dep = declare_dependency(link_with: replay_lib, dependencies: [analysis_dep, transport_dep])
