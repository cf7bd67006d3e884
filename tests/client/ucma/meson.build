rdmacm_tests = files(
  'addresses_test.cpp',
  'channels_test.cpp',
  'churn_test.cpp',
  'connections_test.cpp',
  'datagrams_test.cpp',
  'faults_test.cpp',
  'fixture.cpp',
  'misuse_test.cpp',
)
