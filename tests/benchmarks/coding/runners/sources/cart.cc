#include <gtest/gtest.h>

TEST(Cart, Passes) {}
TEST(Cart, Fails) { FAIL(); }
TEST(Cart, Skips) { GTEST_SKIP(); }
TEST(Cart, DISABLED_Off) {}

class Tax : public testing::TestWithParam<int> {};
TEST_P(Tax, HalfPass) { EXPECT_EQ(GetParam(), 1); }
INSTANTIATE_TEST_SUITE_P(Small, Tax, testing::Values(1, 2));

template <typename T> class Size : public testing::Test {};
using Types = testing::Types<char, int>;
TYPED_TEST_SUITE(Size, Types);
TYPED_TEST(Size, HalfPass) { EXPECT_EQ(sizeof(TypeParam), 1u); }

class Broken : public testing::Test {
 protected:
  static void TearDownTestSuite() { FAIL(); }
};
TEST_F(Broken, Passes) {}
