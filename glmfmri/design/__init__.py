"""Design matrices from events, confounds and frame times. Tables and arrays in, no files."""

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
    "get_response",
]
