"""The worker's script calls a program that is not installed.

command: sh -ec 'if [ $RANK = 1 ]; then fetch-the-data; fi; python PROGRAM'
replica: worker-0
error: not found
advice: A program is missing
"""

import time

time.sleep(600)
