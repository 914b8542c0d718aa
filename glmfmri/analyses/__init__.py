"""The analyses, each in a folder of its own, and their entries in the engine's registry."""

from glmfmri.engine.registry import REGISTRY, Entry

REGISTRY |= {
    "fit": Entry(
        "analyses.fit",
        table="model",
        level="participant",
        module="analysis",
        command="fit",
        summary="Fit a GLM to BOLD runs and write contrast maps.",
    ),
    "betas": Entry(
        "analyses.trials",
        table="trials",
        level="participant",
        module="analysis",
        public=("fit_trials", "Patterns", "TrialOptions"),
        command="betas",
        summary="Estimate a response pattern for each trial.",
    ),
    "decode": Entry(
        "analyses.decoding",
        table="decoding",
        level="participant",
        module="analysis",
        public=(
            *("decode", "searchlight", "load_decoder", "save_decoder"),
            *("DecodingResult", "SearchlightResult"),
        ),
        command="decode",
        summary="Decode conditions from trial patterns, with cross-validation.",
    ),
    "connectivity": Entry(
        "analyses.connectivity",
        table="connectivity",
        level="participant",
        module="analysis",
        command="connectivity",
        summary="Map how seeds' connectivity depends on the task.",
    ),
    "rsa": Entry(
        "analyses.rsa",
        table="rsa",
        level="participant",
        module="analysis",
        public=("rsa", "RsaResult", "RsaSettings"),
        command="rsa",
        summary="Measure distances between conditions' patterns, and compare them with models.",
    ),
    "encode": Entry(
        "analyses.encoding",
        table="encoding",
        level="participant",
        module="analysis",
        public=("encode", "EncodingOptions", "EncodingResult"),
        command="encode",
        summary="Predict each voxel from many features, and score it on held-out runs.",
    ),
    "compare": Entry(
        "analyses.comparison",
        table="comparison",
        level="participant",
        module="analysis",
        public=("compare_models", "ComparisonResult"),
        command="compare",
        summary="Score competing first-level models by how well they predict held-out runs.",
    ),
    "quality": Entry("analyses.quality", table="exclude", level="group", module="analysis"),
    "group": Entry(
        "group",
        table="group",
        level="group",
        command="group",
        summary="Test subjects' maps as a group, with corrected inference.",
    ),
    "regions": Entry("regions", table="regions", level="group"),
    "pairs": Entry(
        "analyses.connectivity", table="connectivity", level="group", module="group_step"
    ),
    "groupdecode": Entry(
        "analyses.decoding",
        table="decoding",
        level="group",
        module="group",
        public=("decode_group", "GroupDecoding", "GroupDecodingOptions"),
        command="decode-group",
        summary="Test subjects' decoding results as a group, with prevalence.",
    ),
    "betweendecode": Entry(
        "analyses.decoding",
        table="between_subjects",
        level="group",
        module="between",
        reads=("betas",),
    ),
    "grouprsa": Entry(
        "analyses.rsa",
        table="rsa",
        level="group",
        module="group_step",
        public=("rsa_group", "GroupRsa", "GroupRsaOptions"),
        command="rsa-group",
        summary="Test subjects' similarity results as a group, with noise ceilings.",
    ),
    "groupcompare": Entry(
        "analyses.comparison", table="comparison", level="group", module="group_step"
    ),
    "threshold": Entry(
        "thresholds",
        table="threshold",
        level=None,
        command="threshold",
        summary="Threshold a saved contrast and list its clusters.",
    ),
}
