// Catch2, taught to print the project's types and to skip.
#pragma once
// The include checker does not know that tests get Catch2 from here.
// IWYU pragma: always_keep

#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_all.hpp>
#else
#include <catch2/catch.hpp>
#endif
#include <string>

#include "emulator/abi/names.hpp"
#include "wire/format.hpp"

namespace rocemu {

#ifdef CATCH_VERSION_MACROS_HPP_INCLUDED
using Catch::Approx;
inline auto has_text(const std::string& text) { return Catch::Matchers::ContainsSubstring(text); }
#else
inline auto has_text(const std::string& text) { return Catch::Matchers::Contains(text); }
#endif

}  // namespace rocemu

namespace rocemu::test {

/// Says why the running test cannot run here. The test should return after this.
void skip(const std::string& reason);

}  // namespace rocemu::test

template <rocemu::Describable T>
struct Catch::StringMaker<T> {
  static std::string convert(const T& value) { return std::string{describe(value)}; }
};
