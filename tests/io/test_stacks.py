import gzip
import tracemalloc

import numpy as np

from glmfmri.io.grid import Grid
from glmfmri.io.space import Space
from glmfmri.io.stacks import encode_stack, stack_memory


def test_a_stack_is_its_image_and_is_never_whole_in_memory(rng):
    mask = rng.random((40, 41, 42)) < 0.1
    space = Space(mask, Grid(mask.shape, np.diag([2.0, -2, 3, 1])))
    rows = rng.normal(size=(50, space.n_columns)).astype(np.float32)
    stored = gzip.decompress(b"".join(encode_stack(space, rows, "effect")))
    assert stored == space.to_image(rows, "effect").to_bytes()

    tracemalloc.start()
    for _ in encode_stack(space, rows, "effect"):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < stack_memory(space, len(rows)) < len(stored) / 10
