"""Design matrices from events, confounds and frame times. Tables and arrays in, no files.

The names load on first use, so that `options` can be imported without numpy, pandas or scipy.
"""

from typing import TYPE_CHECKING

from glmfmri.lazy import lazy_names

if TYPE_CHECKING:
    from glmfmri.design.columns import design_from_columns as design_from_columns
    from glmfmri.design.convolution import convolve_events as convolve_events
    from glmfmri.design.matrix import Design as Design
    from glmfmri.design.matrix import build_design as build_design
    from glmfmri.design.options import DesignOptions as DesignOptions
    from glmfmri.design.response_model import Response as Response
    from glmfmri.design.responses import custom_response as custom_response
    from glmfmri.design.responses import get_response as get_response

_NAMES = {
    "columns": ["design_from_columns"],
    "convolution": ["convolve_events"],
    "matrix": ["Design", "build_design"],
    "options": ["DesignOptions"],
    "response_model": ["Response"],
    "responses": ["custom_response", "get_response"],
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _NAMES, is_checked=False)
