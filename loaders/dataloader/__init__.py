"""`loaders.DataLoader`: torch's DataLoader, which finds our fast path by itself.

a data set that we know, and none of the user's code to run  -->  our Loader's threads, into reused buffers
a data set that we know, with a collate_fn, a lambda, ...    -->  torch's workers, on a FastDataset
any other data set                                           -->  torch's workers, on the data set itself
"""
