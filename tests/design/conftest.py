import numpy as np
import pandas as pd
import pytest

from glmfmri.design import DesignOptions, build_design


@pytest.fixture(scope="session")
def design():
    """Build a design from rows of (onset, duration, trial_type[, rt]); by default a 200 s run."""

    def build(events=None, times=None, confounds=None, censor=None, **options):
        events = [(10, 2, "a"), (50, 2, "b"), (130, 2, "a")] if events is None else events
        if isinstance(events, list):
            names = ["onset", "duration", "trial_type", "rt"][: len(events[0])]
            events = pd.DataFrame(events, columns=names)
        times = 2.0 * np.arange(100) if times is None else times
        return build_design(events, times, confounds, censor, DesignOptions(**options))

    return build
