"""The default network. It recalls what moments labelled with similar sentences looked like, and a small head weighs
that beside the untrained search's match, where the store has a paired encoder.
"""
