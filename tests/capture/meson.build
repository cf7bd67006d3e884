analysis_tests = files(
  'crowds_test.cpp',
  'faults_test.cpp',
  'freedom_test.cpp',
  'merged_test.cpp',
  'pairing_test.cpp',
  'poor_captures_test.cpp',
  'soft_roce_test.cpp',
)
