"""Record what each run changes in a workspace, so that it can be shown and undone.

`observer` records, and `history` is what fronts call.
"""
