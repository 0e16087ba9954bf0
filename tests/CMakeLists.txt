find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(tests)  # the plugins and mocks that the tests load
add_custom_target(unit_tests)
sdpa_add_subdirectories(* fixtures/* unit/*)
