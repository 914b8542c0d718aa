"""BIDS Stats Models, on the engine of `glmfmri.study`.

`schema` and `graph` say what a file asks for, and `model_file` makes a study's `model` of it.
`nodes` turns the results that reach a node into designs and contrasts. `participant` fits the nodes
that stay within a subject, and `dataset` those that combine subjects.
"""
