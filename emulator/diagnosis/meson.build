diagnosis_lib = static_library(
  'diagnosis',
  ['examiner.cpp', 'peer.cpp', 'rejections.cpp', 'silence.cpp'],
  dependencies: device_dep,
)
diagnosis_dep = declare_dependency(link_with: diagnosis_lib, dependencies: device_dep)
