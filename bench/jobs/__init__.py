"""Small jobs with the data-loading patterns of well-known code bases, and their timing with torch's loader and ours.

They are written as their kind usually is, and know nothing of `loaders`.
"""
