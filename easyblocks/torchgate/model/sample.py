"""What a budget's sample is a sample of. Pure."""

from __future__ import annotations

from collections import Counter

from torchgate.model.results import Outcome, Results, Sample, Status


def summary(results: Results, budget: float, seed: int) -> Sample:
    suites = [suite for suite in results.suites.values() if suite.status is not Status.EXCLUDED or suite.is_partial]
    topics: Counter[str] = Counter()
    for suite in (suite for suite in suites if suite.topic):
        tally = suite.tally()
        topics[suite.topic] += suite.total - tally[Outcome.SKIPPED] - tally[Outcome.NOT_RUN]
    tests = sum(suite.total for suite in suites)
    return Sample(
        tests=tests,
        of=tests + sum(suite.unchosen for suite in suites),
        suites=len({suite.name for suite in suites if suite.status is not Status.EXCLUDED}),
        of_suites=len({suite.name for suite in suites}),
        budget=budget,
        seed=seed,
        topics=dict(topics.most_common()),
    )
