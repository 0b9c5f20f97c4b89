"""`loaderbench profile`: how long an unedited job waits for its data, and what to change.

job.py starts the command  ->  startup/ and hooks/, inside each of its Python processes, write logs
passes.py and summary.py turn the logs into schema.py's Profile
advice.py runs trials/ on a copy of the job's data set, and prediction.py turns their times into a gain
report.py, charts.py and perfetto.py show the result, which saving.py writes
"""
