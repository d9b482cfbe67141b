// Runs a program's tests, or tells ctest to skip them all if this CPU lacks the platform asked for.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "eaves/platform.h"

int main(int argc, char** argv) {
  const char* wanted = std::getenv("EAVES_PLATFORM");
  if (wanted != nullptr && std::ranges::count(eaves::platforms(), wanted) == 0) return EAVES_SKIP;
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
