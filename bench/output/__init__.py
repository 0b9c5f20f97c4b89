"""Files and progress that commands write."""
