"""`loaderbench profile`: how long an unedited job waits for its data, and what to change.

job.py starts the command  ->  startup/ and hooks/, inside each of its Python processes, write logs
copies.py holds the data sets that the hooks send
passes.py and summary.py turn the logs into schema.py's Profile
limits.py says which loaders hold the job up
advice.py runs trials/ on a copy of their data sets, and prediction.py turns their times into a gain
report.py, charts.py and perfetto.py show the result, which saving.py writes
"""
