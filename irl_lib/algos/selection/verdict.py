"""The word on a policy: `matched`, `short` or `unclear`, and why."""

from __future__ import annotations

from typing import Any

from irl_lib.algos.selection.checks import DISTANCE, END_CONDITION, ENDINGS, NEAREST, Checks, Report

MATCHED, SHORT, UNCLEAR = "matched", "short", "unclear"
#: With this many, a goal that changes from one episode to the next would have shown as an end condition.
_ENOUGH_DEMONSTRATIONS = 8

#: What stands for the result of `verdict_on` where no check has been made.
UNCHECKED: dict[str, Any] = {
    "verdict": UNCLEAR,
    "reason": "The policy has not been checked.",
    "checks": [],
    "episodes": 0,
    **dict.fromkeys(("mean_return", "success_rate", "untrained_return")),
}

_FINDINGS = {
    ENDINGS: "{policy:.0%} of its episodes end as the demonstrations do (theirs {demonstrations:.0%}, needed "
    "{threshold:.0%})",
    END_CONDITION: "{policy:.0%} of its episodes end in a state like the demonstrations' last (theirs "
    "{demonstrations:.0%}, needed {threshold:.0%})",
    DISTANCE: "its states are {policy:.2f} from the demonstrations' (theirs {demonstrations:.2f}, untrained "
    "{untrained:.2f}, allowed {threshold:.2f})",
    NEAREST: "its states are {policy:.2f} from the nearest demonstrated one (theirs {demonstrations:.2f}, untrained "
    "{untrained:.2f}, allowed {threshold:.2f})",
}
_ADVICE = {
    ENDINGS: "Train for more steps, or try another seed",
    END_CONDITION: "Train for more steps, or record more episodes with other starts and goals",
    DISTANCE: "Check that the demonstrations are of this task and simulator (irl-lib inspect --env), or train for "
    "more steps",
    NEAREST: "Watch it, since it moves in another way than the expert, or train for more steps",
}


def verdict_on(report: Report, checks: Checks) -> dict[str, Any]:
    """The `verdict`, its `reason`, and what the checks' episodes showed."""
    verdict, reason = _decide(report, checks)
    return {
        "verdict": verdict,
        "reason": reason,
        **{name: report[name] for name in ("checks", "episodes", "mean_return", "success_rate")},
        "untrained_return": checks.baseline["mean_return"],
    }


def describe(check: dict[str, Any]) -> str:
    """One check of a report, in words."""
    return f"{check['name']}: {_FINDINGS[check['name']].format(**check)}"


def _decide(report: Report, checks: Checks) -> tuple[str, str]:
    failed = [check for check in report["checks"] if not check["passed"]]
    telling = any(check["tells_untrained_apart"] for check in report["checks"])
    demonstrations = len(checks.demonstrated)
    if failed:
        return SHORT, f"It fails {', and '.join(map(describe, failed))}. {_ADVICE[failed[0]['name']]}."
    # A few episodes that differ as much as an untrained policy does have goals or starts that they do not cover.
    unlike = 2 * checks.baseline["spread"] > checks.baseline["untrained"][DISTANCE] and not checks.has_end_condition
    if demonstrations < 2 or (demonstrations < _ENOUGH_DEMONSTRATIONS and unlike):
        few = "one demonstration is" if demonstrations == 1 else f"{demonstrations} demonstrations are"
        return UNCLEAR, f"No check fails, but {few} too few to show what they must have in common. Record more."
    if not telling:
        return UNCLEAR, "No check fails, but none tells an untrained policy from the demonstrations either. Watch it."
    if report["episodes"] < checks.episodes:
        played = f"{report['episodes']} of the {checks.episodes} episodes"
        return UNCLEAR, f"No check fails, but there were steps for only {played} that a match needs."
    return MATCHED, f"It passes every check over {report['episodes']} episodes."
