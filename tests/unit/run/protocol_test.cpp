#include "bench/run/protocol.h"

#include <gtest/gtest.h>

#include "bench/config/configs.h"

namespace sdpa {
namespace {

TEST(Protocol, CasesReachAWorkerUnchanged) {
  for (const Plan& plan : {read_config_text("sweeps: [{random: {count: 100, seed: 1}}]", "test"),
                           read_configs({.hard_cases = true})}) {
    for (const PlannedCase& planned : plan.cases) {
      ASSERT_EQ(decode_request(encode(Request{.problem = planned.problem})).problem,
                planned.problem)
          << planned.id;
    }
  }
}

TEST(Protocol, ABackendsNoteCannotTakeItsResultOutOfThePairs) {
  Result result{.problem = {.heads = 1, .seq_q = 1, .seq_kv = 1, .head_dim = 1}};
  complete(result.problem);
  const auto is_interleaved = [&] {
    return decode_reply(encode(Reply{.result = result})).result->interleaved;
  };
  result.notes["alone"] = "a word of the backend's own";
  EXPECT_TRUE(is_interleaved());
  mark_not_interleaved(result);
  EXPECT_FALSE(is_interleaved());
}

}  // namespace
}  // namespace sdpa
