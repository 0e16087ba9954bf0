#include "bench/base/text.h"

#include <gtest/gtest.h>

#include "bench/base/numbers.h"

namespace sdpa {
namespace {

TEST(Numbers, HaveThreeDigitsAlsoWhereRoundingCarries) {
  EXPECT_EQ(number_text(0), "0");
  EXPECT_EQ(number_text(0.012345), "0.0123");
  EXPECT_EQ(number_text(-2), "-2.00");
  EXPECT_EQ(number_text(9.996), "10.0");
  EXPECT_EQ(number_text(99.96), "100");
  EXPECT_EQ(number_text(123456.7), "123457");
  EXPECT_EQ(number_text(2.5e7), "2.5e+07");
}

TEST(Numbers, ATimeHasAUnitAndNoExponent) {
  EXPECT_EQ(time_text(0.5), "0.500 µs");
  EXPECT_EQ(time_text(999.4), "999 µs");
  EXPECT_EQ(time_text(999.6), "1.00 ms");
  EXPECT_EQ(time_text(110e6), "110 s");
  EXPECT_EQ(time_text(7200e6), "7200 s");
}

TEST(Numbers, BytesAreWholeOrInPowersOf1024) {
  EXPECT_EQ(bytes_text(5), "5 B");
  EXPECT_EQ(bytes_text(1536), "1.50 KiB");
  EXPECT_EQ(bytes_text(0x1p40), "1024 GiB");
}

TEST(Numbers, RatiosSharesAndErrors) {
  EXPECT_EQ(ratio_text(0.5), "0.50×");
  EXPECT_EQ(ratio_text(12.34), "12.3×");
  EXPECT_EQ(percent_text(0.0123), "1.2%");
  EXPECT_EQ(percent_text(0.0996), "10%");
  EXPECT_EQ(change_text(0.75), "-25.0%");
  EXPECT_EQ(change_text(2.5), "+150%");
  EXPECT_EQ(error_text(0), "0");
  EXPECT_EQ(error_text(0.00224), "2.2e-3");
  EXPECT_EQ(error_text(3e-12), "3.0e-12");
}

TEST(Text, ListsReadAsEnglish) {
  EXPECT_EQ(listing({"a"}), "a");
  EXPECT_EQ(listing({"a", "b", "c"}), "a, b and c");
  EXPECT_EQ(listing({"a", "b", "c", "d"}, 2), "a, b and 2 more");
  EXPECT_EQ(quantity(1, "case"), "1 case");
  EXPECT_EQ(quantity(0, "case"), "0 cases");
}

TEST(Text, ControlCharactersAndBadBytesAreReplaced) {
  EXPECT_EQ(plain("a\r\nb\tc\x1b\xff"), "a\nb c\uFFFD\uFFFD");
  EXPECT_EQ(one_line("a\nb"), "a b");
}

TEST(Text, WidthsAreInColumns) {
  EXPECT_EQ(width_of("µs 漢字"), 7);
  EXPECT_EQ(clip("漢字漢字", 6), "漢字…");
  EXPECT_EQ(clip("abc", 3), "abc");
  EXPECT_EQ(wrap("one two three\nabcdefghi", 7), (Words{"one two", "three", "abcdefg", "hi"}));
}

TEST(Text, AShellWordIsQuotedOnlyWhereNeeded) {
  EXPECT_EQ(escape_shell("a=b/c.so"), "a=b/c.so");
  EXPECT_EQ(escape_shell(""), "''");
  EXPECT_EQ(escape_shell("it's"), R"('it'\''s')");
  EXPECT_EQ(escape_shell("a\nb"), R"($'a\x0ab')");
}

}  // namespace
}  // namespace sdpa
