"""Design matrices from events, confounds and frame times. Tables and arrays in, no files."""

from glmfmri.design.columns import design_from_columns
from glmfmri.design.convolution import convolve_events
from glmfmri.design.matrix import Design, build_design
from glmfmri.design.options import DesignOptions
from glmfmri.design.responses import Response, custom_response, get_response

__all__ = [
    "Design",
    "DesignOptions",
    "Response",
    "build_design",
    "convolve_events",
    "custom_response",
    "design_from_columns",
    "get_response",
]
