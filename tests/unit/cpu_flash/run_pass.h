// Runs a pass of CPU `flash` on the calling thread, with no library, so that it can be
// cross-compiled.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "kernels/cpu/flash/choosers.h"
#include "kernels/cpu/flash/mask_survey.h"
#include "kernels/cpu/flash/schedule.h"

namespace sdpa::kernels::cpu {

inline void run_pass(Job job, const Pass& pass, const Schedule& schedule) {
  job.tiling = schedule.tiling;
  std::vector<float> partials(schedule.partials_size), mask_copy(schedule.mask_copy_size);
  job.partials = partials.data();
  std::optional<MaskSurvey> survey;
  if (schedule.surveys_mask) job.mask_survey = &survey.emplace(job.problem);
  for (std::int64_t part = 0; survey && part < survey->parts(); ++part) survey->take(part);
  std::optional<Choosers> choosers;
  if (job.tiling.cell_keys > 0) job.choosers = &choosers.emplace(job.problem, job.tiling);
  for (std::int64_t part = 0; choosers && part < choosers->parts(); ++part) choosers->take(part);
  if (!mask_copy.empty()) job.mask_copy = mask_copy.data();
  const bool may_be_dirty = job.problem.pass == SDPA_PASS_FORWARD && only_decodes(job);
  std::vector<float> scratch(pass.scratch_size(job), may_be_dirty ? NAN : 0);
  for (const auto& [kernel, runs] : {std::pair{pass.copy_mask, &schedule.mask_copies},
                                     {pass.run, &schedule.shares},
                                     {pass.merge, &schedule.merges}}) {
    for (const TaskRun run : *runs)
      kernel(job, {&schedule.tasks[run.first], run.count}, scratch.data());
  }
}

}  // namespace sdpa::kernels::cpu
