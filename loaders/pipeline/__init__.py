"""From a source's item to a tensor.

    a Preprocess, or the user's transform --readers--> steps --draws, for each image--> operations --our C--> the batch

A transform that has no reader, or whose reader declines it, runs as the user's own object on the image so far.
"""
