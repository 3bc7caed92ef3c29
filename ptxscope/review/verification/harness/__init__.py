"""The command that `verify` runs: one process for the reference, and one for the candidate.

It runs in the user's Python, which need not have ptxscope. The candidate's process never
holds the reference's results, and does not judge its own. A message is a line of JSON, and then
the bytes of its `parts`.
"""
