analysis_tests = files(
  'faults_test.cpp',
  'freedom_test.cpp',
  'pairing_test.cpp',
  'poor_captures_test.cpp',
  'soft_roce_test.cpp',
)
