"""FSL's, AFNI's and SPM's files, to give wherever events or confounds are taken.

Each object only names its files and says what they cannot. They are read once the run is known.
"""

from glmfmri.io.formats.afni import AfniEvents
from glmfmri.io.formats.censor import AfniCensor
from glmfmri.io.formats.fsl import FslEvents
from glmfmri.io.formats.matrices import DesignMatrix
from glmfmri.io.formats.motion import Motion
from glmfmri.io.formats.spm import SpmEvents

__all__ = ["AfniCensor", "AfniEvents", "DesignMatrix", "FslEvents", "Motion", "SpmEvents"]
