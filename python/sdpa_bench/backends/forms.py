"""Chooses among the forms in which a library can be given a case, by timing each briefly."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from time import perf_counter

from sdpa_bench.bridge.abi import SdpaCall, Status
from sdpa_bench.bridge.backend import Host, Plan
from sdpa_bench.bridge.errors import diagnose
from sdpa_bench.bridge.exceptions import Unsupported
from sdpa_bench.bridge.problem import Problem

FASTEST = "fastest"
GATHERED = "gathered"
Planners = Mapping[str, Callable[[], Plan]]  # by the name of the form, the usual one first

_TRIAL_S = 0.04
_FEWEST_CALLS = 2  # the first also pays for its page faults
_MOST_CALLS = 20
# A form displaces an earlier one only by this factor, so that a tie ends alike in every run.
_CLEAR_LEAD = 1.05
# A burst of other work can cost a short trial this factor, so a smaller lead is timed again.
_SAFE_LEAD = 3
_MOST_DECODE_ROWS = 16  # of a step of decoding, as in `capture`


def why_not_foldable(problem: Problem) -> str:
    """Why no library would take a key head's query heads as the rows of one head, or else ""."""
    if problem.heads == problem.kv_heads:
        return "needs fewer key heads than query heads"
    if problem.needs_gradients or problem.dropout:
        return "is for inference, without gradients or dropout"
    if problem.seq_q > _MOST_DECODE_ROWS or problem.seq_q >= problem.seq_kv:
        return f"is for decode: up to {_MOST_DECODE_ROWS} rows, on more keys than rows"
    return ""


def why_not_gatherable(problem: Problem, most_rows: int = _MOST_DECODE_ROWS) -> str:
    """Why no user would copy out each row's chosen keys and attend to those, or else ""."""
    if not problem.topk:
        return "needs topk"
    if problem.needs_gradients or problem.dropout:
        return "is for inference, without gradients or dropout"
    if problem.seq_q > most_rows:
        return f"is for decode, with seq_q up to {most_rows}"
    return ""


def gathering_pays(problem: Problem) -> bool:
    """For where forms cannot be timed. A chosen key is read, written and read again."""
    return 3 * problem.seq_q * problem.topk <= problem.seq_kv


def note_folding(host: Host) -> None:
    """The reports and `use` act on this note."""
    host.note("folded", "a key head's query heads are rows of one head")


def _least_time(plan: Plan) -> float:
    call, times = SdpaCall(), list[float]()
    deadline = perf_counter() + _TRIAL_S
    while len(times) < _FEWEST_CALLS or (len(times) < _MOST_CALLS and perf_counter() < deadline):
        if not times or not plan.reads_in_place:
            plan.upload()
        began = perf_counter()
        plan.run(call)
        times.append(perf_counter() - began)
    return min(times)


def _fastest(planners: Planners) -> str:
    """Only one plan lives at a time, since the threads of one would spin beside another's."""
    times = {}
    for form, planner in planners.items():
        try:
            times[form] = _least_time(planner())
        except Exception as error:  # another form may make up for a lack, but not for a fault
            if diagnose(error)[0] == Status.ERROR:
                raise
    least = min(times.values(), default=math.inf)
    close = [form for form, time in times.items() if time < _SAFE_LEAD * least]
    if len(close) > 1 and least < _TRIAL_S:
        for form in close:
            times[form] = min(times[form], _least_time(planners[form]()))
        least = min(times.values())
    # If none ran, planning the first again tells why.
    return next(form for form in planners if times.get(form, math.inf) <= _CLEAR_LEAD * least)


class FormChooser:
    """Follows the option `form`. An untimed run takes the first form, and so repeats exactly."""

    def __init__(self, host: Host, *forms: str, on_request: Collection[str] = ()) -> None:
        """The forms `on_request` run only if the option is given."""
        given = host.option("form", *forms, FASTEST)
        self._wanted = given or FASTEST
        self._unasked = () if given else on_request
        self._is_timed = os.environ.get("SDPA_TIMED") == "true"
        self.chosen = ""

    def allowed(self, obstacles: Mapping[str, str]) -> list[str]:
        """The forms that may run. `obstacles` has why each cannot say the case, or else ""."""
        if self._wanted == FASTEST:
            possible = (form for form, obstacle in obstacles.items() if not obstacle)
            return [form for form in possible if form not in self._unasked]
        if obstacles[self._wanted]:
            raise Unsupported(f"the form {self._wanted} {obstacles[self._wanted]}")
        return [self._wanted]

    def begin_case(self) -> None:
        """Within a case the choice stands, since it is prepared again to verify what was timed."""
        self.chosen = ""

    def choose(self, planners: Planners) -> str:
        if self.chosen not in planners:
            has_choice = self._is_timed and len(planners) > 1
            self.chosen = _fastest(planners) if has_choice else next(iter(planners))
        return self.chosen

    def plan(self, host: Host, planners: Planners) -> Plan:
        """Plans the chosen form anew, so that its notes, memory and first call are its own."""
        planner = planners[self.choose(planners)]
        began = perf_counter()
        plan = planner()
        host.note("first_call_us", 1e6 * (perf_counter() - began))
        return plan
