# The cases spend their time waiting, and build much faster without optimisation.
conformance_lib = static_library(
  'conformance',
  [
    'case_run.cpp',
    'cases.cpp',
    'cases/cm.cpp',
    'cases/packets.cpp',
    'cases/requester_messages.cpp',
    'cases/requester_recovery.cpp',
    'cases/responder_errors.cpp',
    'cases/responder_messages.cpp',
    'cases/responder_sequence.cpp',
    'cases/unreliable.cpp',
    'cm_script.cpp',
    'exchange.cpp',
    'requester_script.cpp',
    'responder_script.cpp',
    'script_packet.cpp',
  ],
  dependencies: wire_dep,
  override_options: ['optimization=0'],
)
conformance_dep = declare_dependency(link_with: conformance_lib, dependencies: wire_dep)
