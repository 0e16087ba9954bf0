#include "bench/run/job.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include "bench/base/errors.h"
#include "bench/config/planner.h"

namespace sdpa {
namespace {

class Jobs : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(options.folder.out); }

  Job start(JobCallbacks callbacks = {}) const {
    const Arguments arguments{
        .settings = {{"shape", "1,1,4,8", "--shape"}, {"dtype", "fp16,fp32", "--dtype"}},
        .mode = {.timed = false, .profile = true},
        .backends = {.device = "cpu", .names = {"math"}}};
    return {make_plan(arguments, choose_device), options, std::move(callbacks)};
  }

  JobOptions options{.folder = {.out = testing::TempDir() + "job-" + std::to_string(getpid())}};
};

TEST_F(Jobs, GiveResultsAndWriteNoReport) {
  const sdpa::Run run = start().run();
  EXPECT_TRUE(run.complete);
  EXPECT_THAT(run.results, testing::AllOf(testing::SizeIs(2), testing::Each(testing::Field(
                                                                  &Result::status, Status::ok))));
  for (const auto& entry : std::filesystem::directory_iterator(options.folder.out))
    EXPECT_EQ(entry.path().filename(), "journal.jsonl");
  EXPECT_THROW(start(), InputError);  // the folder holds a run
}

TEST_F(Jobs, ThatAreStoppedKeepWhatIsFinishedAndResume) {
  {
    Job job = start({.on_progress = [](const Progress& now) {
      if (now.index == 1) throw std::runtime_error("stopped");
    }});
    const sdpa::Run run = job.run();
    EXPECT_FALSE(run.complete);
    EXPECT_EQ(run.results.size(), 1);
    EXPECT_THAT(job.failure(), testing::StartsWith("stopped"));
  }
  options.folder.resume = true;
  std::vector<std::string> begun;
  const sdpa::Run run =
      start({.on_progress = [&](const Progress& now) { begun.emplace_back(now.id); }}).run();
  EXPECT_THAT(begun, testing::ElementsAre("fp32/1x1x4x8"));
  EXPECT_TRUE(run.complete);
  EXPECT_EQ(run.results.size(), 2);
}

}  // namespace
}  // namespace sdpa
