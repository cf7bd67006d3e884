analysis_lib = static_library(
  'analysis',
  [
    'analyser.cpp',
    'cm_log.cpp',
    'connections.cpp',
    'doubles.cpp',
    'findings.cpp',
    'message_tracker.cpp',
    'msn_judge.cpp',
    'mtu_estimate.cpp',
    'pairing.cpp',
    'rc_channel.cpp',
    'rc_channel_responses.cpp',
    'request_log.cpp',
    'retry_tracker.cpp',
    'signals.cpp',
    'survey.cpp',
    'unreliable_channel.cpp',
  ],
  dependencies: capture_dep,
)
analysis_dep = declare_dependency(link_with: analysis_lib, dependencies: capture_dep)
