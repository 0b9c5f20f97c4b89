"""`loaders.compile`: run a torchvision or timm pipeline in our C.

    the user's transform --readers--> steps --draws, for each picture--> a LazyImage's operations --C--> tensors

A step that has no reader, or whose reader declines it, runs as the user's own object on the LazyImage so far.
"""
