"""`glmfmri simulate`."""

from typing import Annotated

from cyclopts import Parameter

from glmfmri.cli.flags import Out
from glmfmri.datasets.bids import DERIVATIVES, TRUTH, write_bids
from glmfmri.datasets.options import SimulationOptions
from glmfmri.datasets.study import simulate_study
from glmfmri.errors import listing

_Out = Annotated[Out, Parameter(help="Folder for the dataset.")]
_Flags = Annotated[SimulationOptions | None, Parameter(name="*", consume_multiple=True)]


def simulate(*, out: _Out, options: _Flags = None) -> None:
    """Write a simulated study as a BIDS dataset, with derivatives and the planted truth."""
    study = simulate_study(options)
    write_bids(study, out)
    used = study.options
    on_surface = {"gifti": "vertices", "cifti": "grayordinates"}
    columns = on_surface[used.surface] if used.surface else f"voxels of {used.voxel_size:g} mm"
    print(
        f"Simulated a study with seed {used.seed}\n"
        f"  Subjects     {used.subjects}\n"
        f"  Runs         {used.runs} each, of {used.volumes} volumes at TR {used.tr:g} s\n"
        f"  Design       {used.design}: {listing(used.conditions)}\n"
        f"  Brain        {study.anatomy.n_voxels:,} {columns}\n"
        f"  Signal       {used.effect:g}% effect in {used.noise_sd:g}% {used.noise} noise\n"
        f"  Dataset      {out}\n"
        f"  Derivatives  {out / DERIVATIVES}\n"
        f"  Truth        {out / TRUTH}"
    )
