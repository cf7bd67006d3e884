diagnosis_lib = static_library(
  'diagnosis',
  ['connections.cpp', 'drops.cpp', 'examiner.cpp', 'peer.cpp', 'rejections.cpp', 'silence.cpp', 'wire_evidence.cpp'],
  dependencies: rdmacm_core_dep,
)
diagnosis_dep = declare_dependency(link_with: diagnosis_lib, dependencies: rdmacm_core_dep)
