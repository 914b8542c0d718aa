from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse, spatial

from glmfmri.errors import InputError
from glmfmri.inference.clusters import Neighbours

STRUCTURES = {n: ndimage.generate_binary_structure(3, k) for k, n in enumerate((6, 18, 26), 1)}


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def slow_tfce(z, label, power, extents):
    """Between two successive heights no cluster changes, so the integral is a finite sum."""
    total, heights = np.zeros(z.shape), np.unique(np.append(z[z > 0], 0))
    for low, high in pairwise(heights):
        inside = z >= high
        labels = label(inside)
        total[inside] += (
            np.bincount(labels, extents[inside])[labels] ** power * (high**3 - low**3) / 3
        )
    return total


@given(st.integers(0, 999), st.sampled_from([6, 18, 26]), st.floats(0, 0.9))
def test_clusters_match_scipy_in_every_layer(seed, connectivity, density):
    rng = np.random.default_rng(seed)
    mask = rng.random((6, 5, 7)) < 0.9
    on = (rng.random((3, *mask.shape)) < density) & mask
    layers, columns = np.nonzero(on[:, mask])
    expected = np.array([ndimage.label(one, STRUCTURES[connectivity])[0][mask] for one in on])
    order = rng.permutation(len(layers))
    layers, columns = layers[order], columns[order]
    labels = Neighbours.of_voxels(np.argwhere(mask), connectivity).label(columns, layers)
    assert same_partition(labels, expected[layers, columns] * 3 + layers)


@pytest.mark.parametrize("connectivity", [6, 26])
@pytest.mark.parametrize("digits", [0, 1, 5])
def test_tfce_of_a_volume_is_the_integral(connectivity, digits, rng):
    mask = rng.random((6, 7, 5)) < 0.9
    z = rng.normal(size=mask.sum()).round(digits)  # with ties, plateaus and zeros

    def label(inside):
        volume = np.zeros(mask.shape, bool)
        volume[mask] = inside
        return ndimage.label(volume, STRUCTURES[connectivity])[0][volume]

    neighbours = Neighbours.of_voxels(np.argwhere(mask), connectivity)
    up, down = (slow_tfce(signed, label, 0.5, np.ones(len(z))) for signed in (z, -z))
    assert np.allclose(neighbours.enhance(z), up + down, rtol=1e-5)
    assert np.allclose(neighbours.enhance(np.maximum(z, 0)), up, rtol=1e-5)
    assert not neighbours.enhance(0 * z).any()


def test_clusters_and_tfce_on_part_of_a_mesh(rng):
    faces = spatial.Delaunay(rng.random((150, 2))).simplices
    kept, z = np.flatnonzero(rng.random(150) < 0.8), rng.normal(size=150)
    edges = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    graph = sparse.csr_array((np.ones(faces.size), edges), (150, 150))[kept][:, kept]

    def label(inside):
        return sparse.csgraph.connected_components(graph[inside][:, inside], directed=False)[1]

    areas = rng.lognormal(size=150)
    neighbours, z = Neighbours.of_faces(faces, areas).among(kept), z[kept]
    columns = np.flatnonzero(z > 0.3)
    assert same_partition(neighbours.label(columns, 0 * columns), label(z > 0.3))
    expected = slow_tfce(z, label, 1, areas[kept])
    assert np.allclose(neighbours.enhance(np.maximum(z, 0)), expected, rtol=1e-5)


def test_a_mesh_with_absurdly_many_neighbours_is_refused():
    fan = np.array([[0, k, k + 1] for k in range(1, 300)])
    with pytest.raises(InputError, match="300 neighbours"):
        Neighbours.of_faces(fan, np.ones(301))
