#include "core/base/text.h"

#include <gtest/gtest.h>

namespace nccl_gate {
namespace {

TEST(Bandwidth, IsWrittenWithoutAnExponent) {
  EXPECT_EQ(FormatBandwidth(0), "0 GB/s");
  EXPECT_EQ(FormatBandwidth(5.12e-5), "0.0000512 GB/s");
  EXPECT_EQ(FormatBandwidth(1.738), "1.74 GB/s");
  EXPECT_EQ(FormatBandwidth(24), "24.0 GB/s");
  EXPECT_EQ(FormatBandwidth(1253.4), "1253 GB/s");
}

}  // namespace
}  // namespace nccl_gate
